-- Turns a fresh Lua 5.4 state into what a script written for Argo CD expects, less whatever reaches outside.
local open_libs = ...
local error, load, tostring, type, next = error, load, tostring, type, next
local math_type, to_integer = math.type, math.tointeger

-- Standard output carries the replies.
print = function() end
dofile, loadfile, warn, string.dump = nil, nil, nil, nil
os = { time = os.time, date = os.date }

-- Bytecode is not verified, and so could break out.
_G.load = function(chunk, name) return load(chunk, name, "t") end
loadstring = _G.load

-- Running out of memory ends the script, whoever catches it.
local function unless_exhausted(ok, ...)
  if not ok and ... == "not enough memory" then error(..., 0) end
  return ok, ...
end
local function guarded(call)
  return function(...) return unless_exhausted(call(...)) end
end
pcall, xpcall, coroutine.resume = guarded(pcall), guarded(xpcall), guarded(coroutine.resume)

-- Argo CD's Lua is 5.1, which has these, and which writes 4 / 2 as "2".
unpack = table.unpack
table.getn = function(list) return #list end
table.maxn = function(list)
  local highest = 0
  for key in next, list do
    if type(key) == "number" and key > highest then highest = key end
  end
  return highest
end
_G.tostring = function(value)
  return tostring(math_type(value) == "float" and to_integer(value) or value)
end
string.gfind, math.mod = string.gmatch, math.fmod
math.pow = function(base, exponent) return base ^ exponent end
math.log10 = function(number) return math.log(number, 10) end

if not open_libs then
  -- The rest of the metatable stays: it is what lets "1" + 1 work.
  getmetatable("").__index = nil
  string, math, coroutine = nil, nil, nil
end

local loaded = { _G = _G, os = os, table = table, string = string, math = math, coroutine = coroutine }
package = { loaded = loaded }
require = function(name)
  return loaded[name] or error("module '" .. tostring(name) .. "' is not available", 2)
end

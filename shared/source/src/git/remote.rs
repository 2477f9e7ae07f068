//! Requests to a Git host, for its refs, one commit, or its commit history.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    io,
    ops::ControlFlow,
    path::Path,
    rc::Rc,
    sync::Arc,
};

use coracle_protocol::{Fault, Refs, Revision, Scheme};
use gix::{
    ObjectId,
    progress::Discard,
    protocol::{
        Command, Handshake, LsRefsCommand,
        fetch::{Arguments, Response},
        handshake::Ref,
        ls_refs::RefPrefixes,
        transport::{
            Protocol, Service,
            client::{
                blocking_io::{Transport, http},
                git,
            },
        },
    },
};

use super::{
    http::Session,
    pack::Pack,
    snapshot::{Packs, Snapshot},
    ssh::Pipe,
    wants::{self, SEARCHES, Search, Wanted, Wants},
};
use crate::{
    blocking::{CallTimer, Caller},
    fetcher::Fetcher,
    limits::{MAX_GIT_OBJECT_BYTES, MAX_PACK_BYTES, MAX_REFS_BYTES, MIB},
    net::{HostAuth, Identity, url_beneath},
};

const REF_PREFIXES: [&str; 3] = ["HEAD", "refs/heads/", "refs/tags/"];
const AGENT: &str = concat!("git/coracle-", env!("CARGO_PKG_VERSION"));

/// Records the first transport error, which gix's own errors would hide.
#[derive(Clone, Default)]
pub(super) struct FirstFault(Rc<RefCell<Option<Fault>>>);

impl FirstFault {
    pub(super) fn fail(&self, fault: Fault) -> io::Error {
        self.0.borrow_mut().get_or_insert(fault);
        io::Error::other("the request failed")
    }
}

#[derive(Clone)]
pub(super) struct Remote {
    pub(super) fetcher: Fetcher,
    /// The credential, scoped to the repository's URL.
    pub(super) auth: HostAuth,
}

fn commit_not_found() -> Fault {
    Fault::permanent("commit not found")
}

pub(super) fn object_id(commit: &Revision) -> Result<ObjectId, Fault> {
    ObjectId::from_hex(commit.as_str().as_bytes()).map_err(Fault::permanent)
}

impl Remote {
    pub(super) fn identity(&self) -> Identity {
        Identity::new(self.auth.scope.as_str().trim_end_matches('/'), &self.auth.access)
    }

    /// Lists `HEAD`, branches and tags, plus any full ref names in `named`, such as a pull request's.
    pub(super) fn refs(&self, named: &[String], caller: &Caller) -> Result<Refs, Fault> {
        let others = named
            .iter()
            .map(String::as_str)
            .filter(|name| name.starts_with("refs/") && !name.contains(char::is_control));
        let prefixes: Vec<_> = REF_PREFIXES.into_iter().chain(others).collect();
        let refs = self.with_connection(MAX_REFS_BYTES, caller, |connection| connection.list_refs(&prefixes))?;
        let entry = |advertised: &Ref| {
            let (name, id, peeled) = advertised.unpack();
            let wanted = |name: &&str| *name == "HEAD" || prefixes.iter().skip(1).any(|it| name.starts_with(it));
            Some((
                str::from_utf8(name).ok().filter(wanted)?.to_owned(),
                peeled.or(id)?.to_string().try_into().ok()?,
            ))
        };
        Ok(refs.iter().filter_map(entry).collect())
    }

    /// Returns `None` if the host has no ref to ask for.
    fn pack(&self, wanted: &Wanted<'_>, earlier: &Packs, caller: &Caller) -> Result<Option<Pack>, Fault> {
        let folder = &self.fetcher.shared.cache_dir;
        let is_search = Cell::new(false);
        let pack = self.with_connection(MAX_PACK_BYTES, caller, |connection| {
            let wants = wanted.wants(wants::only_served(&connection.handshake));
            if wants.ids.is_empty() {
                return Ok(None);
            }
            is_search.set(wants.is_search);
            connection.fetch(wanted, &wants, earlier, folder, caller).map(Some)
        });
        match pack {
            Err(fault) if is_search.get() => {
                Err(fault.context("the host serves only what its refs name, and their history could not be fetched"))
            }
            pack => pack,
        }
    }

    pub(super) fn history(&self, tips: &BTreeSet<ObjectId>, caller: &Caller) -> Result<Pack, Fault> {
        self.pack(&Wanted::History(tips), &Packs::default(), caller)?
            .ok_or_else(commit_not_found)
    }

    pub(super) fn commits_beginning(&self, prefix: &str, refs: &Refs, caller: &Caller) -> Result<Vec<Revision>, Fault> {
        let tips: BTreeSet<_> = refs.values().map(object_id).collect::<Result<_, _>>()?;
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.history(&tips, caller)?.commits_beginning(prefix))
    }

    pub(super) fn fetch(
        &self,
        commit: &Revision,
        base: Option<Arc<Snapshot>>,
        caller: &Caller,
    ) -> Result<Snapshot, Fault> {
        let id = object_id(commit)?;
        // The search for another commit may have brought this one too.
        if let Some(base) = base.as_deref().filter(|base| base.packs().holds(&id))
            && let Ok(snapshot) = Snapshot::new(id, base.packs().clone(), caller)
        {
            return Ok(snapshot);
        }
        let base = base.filter(|base| base.packs().has_room());
        for search in SEARCHES {
            // The host would end a whole history at the base, which is shallow.
            let base = base.as_deref().filter(|_| search.depth.is_some());
            // If the host omits objects that the base lacks, fetch again without a base: the cache must not cause an
            // error.
            let found = match base.map(|base| self.look_for(id, Some(base), search, caller)) {
                Some(Err(Fault { transient: false, .. })) | None => self.look_for(id, None, search, caller),
                Some(result) => result,
            };
            if let Some(snapshot) = found? {
                return Ok(snapshot);
            }
        }
        Err(commit_not_found())
    }

    /// Makes one fetch. Returns `None` if that does not bring the commit.
    fn look_for(
        &self,
        id: ObjectId,
        base: Option<&Snapshot>,
        search: Search,
        caller: &Caller,
    ) -> Result<Option<Snapshot>, Fault> {
        let packs = base.map(Snapshot::packs).cloned().unwrap_or_default();
        let base = base.map(Snapshot::commit);
        let pack = self.pack(&Wanted::Commit { id, base, search }, &packs, caller)?;
        pack.filter(|pack| pack.contains(&id))
            .map(|pack| Snapshot::new(id, packs.with(pack), caller))
            .transpose()
    }

    fn transport(&self, max_bytes: usize, trouble: &FirstFault, caller: &Caller) -> Result<Box<dyn Transport>, Fault> {
        if self.auth.scope.scheme() == Scheme::Ssh {
            let pipe = Pipe::open(&self.auth, max_bytes, trouble, caller)?;
            let mode = git::ConnectMode::Process;
            let host = None::<(&str, _)>;
            return Ok(Box::new(git::blocking_io::Connection::new(
                pipe.clone(),
                pipe,
                Protocol::V2,
                "",
                host,
                mode,
                false,
            )));
        }
        let mut url = url_beneath(&self.auth.scope, "")?;
        url.set_username("")
            .map_err(|()| Fault::permanent("the URL has no host"))?;
        let parsed = gix::url::parse(url.as_str()).map_err(Fault::permanent)?;
        Ok(Box::new(http::Transport::new_http(
            Session::new(self, url, max_bytes, trouble, caller),
            parsed,
            Protocol::V2,
            false,
        )))
    }

    fn with_connection<T>(
        &self,
        max_bytes: usize,
        caller: &Caller,
        talk: impl Fn(&mut Connection) -> gix::Result<T>,
    ) -> Result<T, Fault> {
        let greetings = &self.fetcher.shared.greetings;
        let identity = self.identity();
        let _timer = CallTimer::start("git");
        let understood = Cell::new(false);
        let attempt = || {
            let said = self.connect(max_bytes, caller).and_then(|mut connection| {
                let said = talk(&mut connection).map_err(|error| explain(&connection.trouble, &error));
                understood.set(connection.pack_began);
                said
            });
            said.inspect_err(|_| greetings.remove(&identity))
        };
        // Retry without the cached capabilities: the repository may have moved, or the host's protocol may have
        // changed.
        let remembered = greetings.get(&identity).is_some();
        attempt().or_else(|fault| {
            if remembered && !fault.transient && !understood.get() {
                attempt()
            } else {
                Err(fault)
            }
        })
    }

    fn connect(&self, max_bytes: usize, caller: &Caller) -> Result<Connection, Fault> {
        let trouble = FirstFault::default();
        let mut transport = self.transport(max_bytes, &trouble, caller)?;
        let handshake =
            gix::protocol::handshake(&mut transport, Service::UploadPack, |_| Ok(None), vec![], &mut Discard)
                .map_err(|error| explain(&trouble, &error))?;
        if handshake
            .capabilities
            .capability("object-format")
            .is_some_and(|it| it.supports("sha1") == Some(false))
        {
            return Err(Fault::permanent("only SHA-1 repositories are supported"));
        }
        Ok(Connection {
            trouble,
            transport,
            handshake,
            pack_began: false,
        })
    }
}

struct Connection {
    trouble: FirstFault,
    transport: Box<dyn Transport>,
    handshake: Handshake,
    pack_began: bool,
}

impl Connection {
    fn list_refs(&mut self, wanted: &[&str]) -> gix::Result<Vec<Ref>> {
        // In the old protocol, the handshake has already listed the refs.
        if let Some(refs) = self.handshake.refs.take() {
            return Ok(refs);
        }
        let mut prefixes = RefPrefixes::new();
        prefixes.extend(wanted.iter().map(|prefix| (*prefix).into()));
        let command = LsRefsCommand::new(
            Some(prefixes),
            &self.handshake.capabilities,
            ("agent", Some(AGENT.into())),
        );
        command.invoke_blocking(&mut self.transport, &mut Discard, false)
    }

    fn fetch(
        &mut self,
        wanted: &Wanted<'_>,
        wants: &Wants,
        packs: &Packs,
        folder: &Path,
        caller: &Caller,
    ) -> gix::Result<Pack> {
        let version = self.handshake.server_protocol_version;
        let mut features = Command::Fetch.default_features(version, &self.handshake.capabilities);
        // Listing a feature enables it. The first makes the old protocol send all history, and the others change the
        // response's format.
        features.retain(|(name, _)| !["deepen-relative", "sideband-all", "packfile-uris"].contains(name));
        Response::check_required_features(version, &features)?;
        let mut arguments = Arguments::new(version, features, false);
        for id in &wants.ids {
            arguments.want(id);
        }
        if let Some(depth) = wants.depth.filter(|_| arguments.can_use_shallow()) {
            if let Wanted::Commit { base: Some(base), .. } = *wanted {
                arguments.shallow(base);
                arguments.have(base);
            }
            arguments.deepen(depth);
        }
        if matches!(wanted, Wanted::History(_)) && arguments.can_use_filter() {
            arguments.filter("tree:0");
        }
        let mut reader = arguments
            .send(&mut self.transport, true)
            .map_err(gix::Error::from_error)?;
        if !Response::from_line_reader(version, &mut reader, true, false)?.has_pack() {
            return Err(gix::Error::from_error(io::Error::from(io::ErrorKind::UnexpectedEof)));
        }
        // In the old protocol, gix mistakes an error line for the start of the pack.
        if let Some(Ok(Ok(line))) = reader.peek_data_line()
            && let Some(refusal) = line.strip_prefix(b"ERR ")
        {
            return Err(gix::Error::from_error(io::Error::other(String::from_utf8_lossy(
                refusal,
            ))));
        }
        // gix separates the pack from the host's progress messages only if a handler is set.
        let trouble = self.trouble.clone();
        reader.set_progress_handler(Some(Box::new(move |is_error, text| {
            if is_error {
                // This is a server error that came too late to be a 5xx status.
                trouble.fail(Fault::transient(format!(
                    "the host aborted the fetch: {}",
                    String::from_utf8_lossy(text).trim()
                )));
            }
            ControlFlow::Continue(())
        })));
        self.pack_began = true;
        Pack::receive(&mut reader, packs, folder, caller)
    }
}

fn explain(trouble: &FirstFault, error: &gix::Error) -> Fault {
    let cause = error.iter_errors().last().map(ToString::to_string).unwrap_or_default();
    let cut_short = |error: &io::Error| error.kind() == io::ErrorKind::UnexpectedEof;
    trouble.0.take().unwrap_or_else(|| {
        if let Some(fault) = error.iter_errors().find_map(|error| error.downcast_ref::<Fault>()) {
            fault.clone()
        } else if error.is_resource_exhausted() {
            Fault::permanent(format!(
                "the commit has a file of more than {} MiB",
                MAX_GIT_OBJECT_BYTES / MIB
            ))
        } else if cause.contains("not our ref") || cause.contains("not valid") {
            commit_not_found()
        } else if error
            .iter_errors()
            .filter_map(|error| error.downcast_ref())
            .any(cut_short)
        {
            Fault::transient("the host's answer was cut short")
        } else {
            Fault::permanent(format!("{error}: {cause}"))
        }
    })
}

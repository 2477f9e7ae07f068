//! Compares Coracle's Go templates with Go's own engine and Sprig, as run by `helm template`.

use coracle_rig::{Output, command, run, tool};
use coracle_script::expand_here;
use serde_json::{Value, json};

use crate::manifests::{SHOP_CHART_YAML, folder_with};

/// One template a line.
const GOOD: &str = r#"
a {{- " b " -}} c {{/* note */}} d {{- /* note */ -}} e {{-3}} {{ "}}" }} { } }}
{{ `raw \n` }} {{ "\t\x41\101\u00e9\"\\" }} {{ 'a' }} {{ '\n' }} {{ 0x1F }} {{ 017 }} {{ 1_000 }} {{ 1e3 }} {{ .5 }} {{ +2.0 }}
{{ . }}
{{ .absent }}|{{ .null }}|{{ $.map.a.b }}|{{ (.map).a.b }}|{{ (index .map "a").b }}|{{ .name | len | }}
{{ range .numbers }}{{ . }} {{ toJson . }} {{ toYaml . }},{{ end }}
{{ range .mixed }}{{ if . }}y{{ else }}n{{ end }}{{ empty . }} {{ kindOf . }} {{ typeOf . }} {{ default "d" . }},{{ end }}
{{ if eq .name "a" }}1{{ else if eq .name "b" "shop" }}2{{ else }}3{{ end }}{{ if $a := .absent }}{{ else }}[{{ $a }}]{{ end }}
{{ with .absent }}1{{ else with .map.a }}{{ .b }}{{ $.name }}{{ else }}3{{ end }}{{ with $m := .map }}{{ $m.z }}{{ end }}
{{ range $k, $v := .map }}{{ $k }}={{ $v }};{{ end }}{{ range $i, $w := .words }}{{ $i }}{{ $w }}{{ end }}{{ range $w := .words }}{{ $w }}{{ end }}
{{ range 9 }}{{ if eq . 1 }}{{ continue }}{{ end }}{{ with eq . 4 }}{{ break }}{{ end }}{{ . }}{{ end }}{{ range $i := 2 }}{{ $i }}{{ end }}
{{ range .absent }}a{{ else }}b{{ end }}{{ range list }}a{{ else }}c{{ end }}{{ range 0 }}a{{ else }}d{{ end }}{{ range 1 }}{{ break }}{{ else }}e{{ end }}
{{ $a := 1 }}{{ if true }}{{ $a := 2 }}{{ $a = 3 }}{{ end }}{{ $a }}{{ range .words }}{{ $a = . }}{{ end }}{{ $a }}{{ range $a = 3 }}{{ end }}{{ $a }}
{{ define "down" }}{{ if . }}{{ $ }}{{ template "down" sub . 1 }}{{ end }}{{ end }}{{ template "down" 3 }}{{ template "down" }}{{ block "b" .name }}<{{ . }}>{{ end }}
{{ and 1 0 (fail "x") }} {{ or 0 "" "a" (fail "x") }} {{ and 1 2 }} {{ or 0 "" }} {{ "p" | and 1 }} {{ not .absent }} {{ or .null "z" }}
{{ eq .absent "a" }} {{ eq .absent nil }} {{ ne .null 1 }} {{ eq .map nil }} {{ eq .replicas 3.0 }} {{ lt "a" "b" }} {{ le 2 2 }} {{ gt 1.5 2.0 }} {{ ge 3 2 }}
{{ index .words 1 }} {{ index .map "a" "b" }} {{ index .map "none" }} {{ index "abc" 1 }} {{ index .words }} {{ len "é" }} {{ len .map }}
{{ slice .words 1 }} {{ slice .words 0 2 }} {{ slice .words }} {{ slice .words 3 }} {{ slice (list) 1 }} {{ slice .words 1 .replicas }}
{{ print 1 2 "a" 3 nil .words "b" "c" }} {{ println "a" 1 }} {{ cat "a" nil 1 .words }} {{ quote "a\"\n\x01é" nil 1 }} {{ squote "a" 1 }} {{ quote .absent }}
{{ printf "%s-%d %v %q %t %% %5s|%-5s|%05d|%+d|%.2s|%3v|%03s" "a" 1 .map "b" true "c" "d" -42 7 "éèe" 1 "a" }}
{{ printf "%x %X %#x %o %b %c %q %x %T %T %.3d" 255 255 255 8 5 233 65 "hi" 1.5 .words 7 }}
{{ printf "%f %.0f %.2f %8.3f %e %.2E %g %.3g %.3g %.10g %v %+.1f" 1.5 2.5 .replicas 3.14159 1234.5 0.00012 1e-7 1234.5 0.5 1234567.0 1e6 2.0 }}
{{ printf "%d %s %s %d %s %q %z" .replicas 1 .absent "a" .words .words true }} {{ printf "%s %s" "a" }} {{ printf "a" 1 "b" nil }} {{ printf "%" }}
{{ printf "%[2]s %[1]s %s" "a" "b" }} {{ printf "%*d %03d" 4 1 .replicas }} {{ printf "%s %v" .map .mixed }} {{ printf "%v" .null }}
{{ html "<a href='x'>&\"" 1 }} {{ js "a'\"<=&>\\\né" }} {{ urlquery "a b/é~*+" }} {{ urlquery .absent }}
{{ trim " a\n" }}|{{ trimAll "-." ".-a-b-" }}|{{ trimPrefix "a" "aab" }}|{{ trimSuffix "b" "abb" }}|{{ nospace "a b\tc" }}|{{ repeat 2 "ab" }}
{{ contains "ho" .name }} {{ hasPrefix "sh" .name }} {{ hasSuffix "x" .name }} {{ replace "o" "00" .name }} {{ replace "" "-" "aé" }} {{ plural "a" "b" 2 }}
{{ trunc 2 .name }} {{ trunc -3 .name }} {{ trunc 9 .name }} {{ trunc -9 .name }} {{ substr 1 3 .name }} {{ substr -1 2 .name }} {{ substr 2 -1 .name }} {{ substr 1 9 .name }}
{{ abbrev 6 "checkout" }} {{ abbrev 3 "checkout" }} {{ abbrev 8 "checkout" }} {{ indent 2 "a\n\nb" }}{{ nindent 1 "c\n" }}
{{ range .names }}{{ lower . }} {{ upper . }} {{ title . }} {{ swapcase . }}|{{ end }} {{ upper "straße é" }} {{ untitle "Big Red" }} {{ initials "big red" }}
{{ range .names }}{{ snakecase . }} {{ kebabcase . }}|{{ end }}
{{ range .names }}{{ camelcase . }}|{{ end }}
{{ join "," .mixed }} {{ join "," "a" }} {{ join "," nil }} {{ sortAlpha .words }} {{ sortAlpha 1 }} {{ toStrings .mixed | len }} {{ toString .null }}
{{ splitList "/" "/a//b" | toJson }} {{ splitList "" "aé" }} {{ splitList "," "" | len }} {{ split "." "a.b" }} {{ (splitn "." 2 "a.b.c")._1 }} {{ splitn "" 2 "abc" }} {{ splitn "." 0 "a" }}
{{ $m := split "." "a" }}{{ typeOf $m }} {{ index $m "none" | quote }} {{ $m.none | quote }} {{ index $m "none" | default "d" | upper }}
{{ coalesce nil "" 0 "a" }} {{ coalesce }} {{ ternary 1 2 true }} {{ false | ternary 1 2 }} {{ all 1 "" }} {{ any 0 1 }} {{ default "d" }} {{ deepEqual .words (list "b" "a" "c") }} {{ deepEqual 3 .replicas }}
{{ kindIs "map" .map }} {{ kindIs "invalid" .absent }} {{ typeIs "float64" .replicas }} {{ typeIsLike "string" .name }} {{ kindOf 1 }}
{{ first .words }} {{ last .words }} {{ rest .words }} {{ initial .words }} {{ first list }} {{ append .words 1 }} {{ prepend .words 1 }} {{ concat .words .words | uniq }} {{ mustReverse .words }}
{{ compact .mixed }} {{ without .words "a" "x" }} {{ has "a" .words }} {{ has "a" .absent }} {{ has 3 (list .replicas) }} {{ chunk 2 .words }} {{ tuple 1 "a" }}
{{ dict "a" 1 2 3 "odd" }} {{ get .map "z" }} {{ get .map "none" | quote }} {{ hasKey .map "a" }} {{ keys .map .map.a | sortAlpha }} {{ values .map.a }} {{ pick .map "z" "x" }} {{ omit .map "z" }} {{ pluck "b" .map .map.a }}
{{ dig "a" "b" "d" .map }} {{ dig "x" "b" "d" .map }} {{ dig "null" "d" . }} {{ dig "a" "x" (list) .map }}
{{ $m := dict }}{{ range .words }}{{ $_ := set $m . 1 }}{{ end }}{{ unset $m "a" }} {{ $m }} {{ $c := deepCopy .map }}{{ $_ := set $c.a "b" 9 }}{{ .map }} {{ $c }}
{{ range $a := .mixed }}{{ range $b := $.mixed }}{{ merge (dict "k" (deepCopy (list $a) | first)) (dict "k" $b) | toJson }}{{ end }}|{{ end }}
{{ range $a := .mixed }}{{ range $b := $.mixed }}{{ mergeOverwrite (dict "k" (deepCopy (list $a) | first)) (dict "k" $b) | toJson }}{{ end }}|{{ end }}
{{ range .mixed }}{{ merge (dict) (dict "k" .) | toJson }}{{ mergeOverwrite (dict) (dict "k" .) | toJson }}{{ end }}
{{ $_ := merge .map (dict "a" (dict "b" 2 "c" 3)) (dict "y" 1) }}{{ .map }} {{ mustMergeOverwrite .map (dict "a" (dict "b" 4)) }}
{{ range list "12" "012" "0x1f" "08" "1.0" "1.5" "-3" " 1" "x" "" 2.9 -2.9 true nil }}{{ int . }} {{ float64 . }},{{ end }} {{ atoi "012" }} {{ atoi "x" }} {{ toDecimal "0644" }}
{{ add 1 "2" .replicas }} {{ add1 1 }} {{ sub 1 3 }} {{ mul 2 3 4 }} {{ div -7 2 }} {{ mod -7 2 }} {{ max 1 "5" 2 }} {{ min 3 2.5 }} {{ add 9223372036854775807 1 }}
{{ floor 1.5 }} {{ ceil "1.2" }} {{ round 1.256 2 }} {{ round -1.4 0 }} {{ round 1.3 0 0.2 }} {{ maxf 1 2.5 }} {{ minf 1 2.5 }}
{{ until 3 }} {{ until -2 }} {{ until 0 }} {{ untilStep 1 8 3 }} {{ untilStep 5 0 -2 }} {{ untilStep 0 5 -1 }} {{ seq 3 }}|{{ seq 0 }}|{{ seq 4 2 }}|{{ seq 0 2 6 }}|{{ seq 0 -2 5 }}
{{ regexMatch "^\\w+$" "é" }} {{ regexMatch "(?i)^SH" .name }} {{ regexFind "[0-9]+" "a12b3" }} {{ regexFindAll "\\d" "1a2b3" 2 }} {{ regexFindAll "a*" "baac" -1 | toJson }} {{ regexQuoteMeta "a.b-c[d]#" }}
{{ regexReplaceAll "(a)(?P<n>b)" "abab" "${n}$1 $1x $$ $" }} {{ regexReplaceAllLiteral "a" "aba" "$0" }} {{ regexReplaceAll "x*" "axb" "-" }} {{ mustRegexReplaceAll "[^a-z0-9-]" "A_b-1" "" }}
{{ range list "{a}" "a{2}" "a{,2}" "[[a]+" "[]a]+" "[^]a]+" "[\\w-.]+" "[[:alpha:]_]+" "[a&&b~]+" "\\<a" "\\Qa.\\E" "\\x{61}" "\\/\\-" }}{{ regexFind . "x-y.z {a} aa a{,2} [a] &~ <a a. /-" }}|{{ end }}
{{ range list "," "" "x*" "a" }}{{ regexSplit . "a,b,,a" -1 | toJson }}{{ regexSplit . "a,b,,a" 2 | toJson }}{{ end }} {{ regexSplit "," "" -1 | len }}
{{ b64enc "é?" }} {{ b64dec "c2hv\ncA==" }} {{ sha1sum .name }} {{ sha256sum .name }} {{ sha512sum .name }} {{ adler32sum .name }}
{{ toJson . }} {{ toRawJson "<&>\u2028\x01\b" }} {{ mustToJson "<&>" }} {{ toPrettyJson .mixed }} {{ toJson .absent }}
{{ (fromJson "{\"a\": [1, 20000000, null]}").a }} {{ mustFromJson "[1.5]" }}
{{ toYaml . }}
{{ range .scalars }}{{ toYaml . }}|{{ toYaml (dict . (list .)) }}|{{ end }}
{{ toYaml (dict "a10" 1 "a9" 1 "B" 1 "_" 1 "a" 1 "1" 1 "a-b" 1 "ab" (list (list 1 2) (dict "a" (list 1) "b" 2)) (repeat 130 "k") (list 1)) }} {{ toYaml nil }}
{{ range list "word " "it's: " "tab\t " "two  " }}{{ toYaml (dict "key" (list (repeat 40 . | trim))) }}{{ end }}
{{ fromYaml "a: [yes, n, Off, ~, 0644, 0x1F, 1_000, 1e3, 1.10, '1', 2001-01-01, 12:30, 1.2.3]\nb: &b {c: 1}\nd: {<<: *b, e: 2}\nf: 1\nf: 2\n3: x" | toJson }}
{{ fromYaml "" }} {{ fromYamlArray "- a\n- b: 1" }} {{ fromYamlArray "" }} {{ toYaml .scalars | fromYamlArray | toJson }}
{{ range list "" "/" "a" "a/b.c/" "/a/../../b.tar.gz" "../a/./..//.." "a/.b" }}{{ base . }} {{ dir . }} {{ clean . }} {{ ext . }} {{ isAbs . }}|{{ end }}
{{ range list "HTTPS://me:pw@Host:443/a%20b/../c?x=%20#top" "https://[::1]:6443" "oci://host" "host/a" "mailto:me" "host:80" "" }}{{ urlParse . | toJson }}{{ end }}
{{ semverCompare ">=1.28-0" "v1.29.3-eks" }} {{ semverCompare "^1.2" "2.0.0" }} {{ $v := semver "v1.2-rc.1+b" }}{{ $v }} {{ $v.Major }} {{ $v.Minor }} {{ $v.Patch }} {{ $v.Prerelease }} {{ $v.Metadata }} {{ $v.Original }} {{ toJson $v }}
{{ semver "1.3.0" | (semver "1.2.0").Compare }} {{ (semver "1.2.0").LessThan (semver "1.3") }} {{ eq (semver "1.2.0").Minor 2 }}
{{ tpl "{{ .name | upper }}" . }}
"#;

const BAD: &str = r#"
{{ .name
{{ }}
{{ if true }}a
a{{ end }}b
{{ else }}
{{ if true }}{{ else }}{{ else }}{{ end }}
{{ if true }}{{ define "a" }}{{ end }}{{ end }}
{{ range 1 }}{{ else if true }}{{ end }}
{{ break }}
{{ /* note */ }}
{{ (1 }}
{{ 'ab' }}
{{ "\q" }}
{{ 08 }}
{{ nil }}
{{ .a-b }}
{{ name }}
{{ if false }}{{ $a }}{{ end }}
{{ if true }}{{ $a := 1 }}{{ end }}{{ $a }}
{{ $a = 1 }}
{{ $a, $b := .map }}
{{ template "absent" }}
{{ .name.first }}
{{ .null.a }}
{{ .name "a" }}
{{ "a" | .name }}
{{ range .name }}{{ end }}
{{ range .replicas }}{{ end }}
{{ eq .replicas 3 }}
{{ eq .map .map }}
{{ lt .absent 1 }}
{{ len .absent }}
{{ index .words 3 }}
{{ index .absent "a" }}
{{ index .map "x" "y" }}
{{ slice .words 2 1 }}
{{ lower .absent }}
{{ lower .replicas }}
{{ lower "a" "b" }}
{{ trunc .replicas .name }}
{{ substr 5 6 .name }}
{{ ternary 1 2 "true" }}
{{ first .absent }}
{{ dig "name" "a" "d" . }}
{{ div 1 0 }}
{{ semverCompare "^1" "latest" }}
{{ urlParse "git@host:team/shop.git" }}
"#;

#[rustfmt::skip]
fn data() -> Value {
    json!({
        "name": "shop", "null": null, "replicas": 3, "words": ["b", "a", "c"], "map": {"z": "last", "a": {"b": 1}},
        "numbers": [0, -1.5, 999_999, 1_000_000, 123_456_789_012_i64, 1_234_567.5, 0.0001, 0.000_01, 1e-7, 1e20, 1e21],
        "mixed": [null, false, true, 0, 1, "", "a", [], [1], {}, {"a": null}, {"b": 2}],
        "names": [
            "fooBar", "FooBar", "foo_bar", "foo-bar baz", "HTTPServer", "myURL", "MAX_SIZE", "s3Bucket", "status4xx", "k8s",
            "web2", "eu-west-1a", "a1b2c", "V2API", "a.b/C", "_a__b_", "aBC", "x_URLs", "a", "",
        ],
        "scalars": [
            "", "a b", "yes", "N", "null", "~", "1", "1.0", "1e3", "0x1F", "08", "1_0", "1.2.3", "12:30", "2001-01-01", "-", "-a",
            "- a", "a:", "a: b", "a:b", "a #b", "a#b", "*a", "{a}", "it's", "'a'", "\"a\"", " a", "a ", "a\tb", "é", "😀", "a\nb",
            "a\n", "a\n\n", " a\nb", "a \nb", "a\n\n b", "---", "?", "=", "a\\b",
        ],
    })
}

/// Helm would drop nulls from values, so the data goes as text.
const CHART: &str = r"{{- $all := list }}
{{- range .Values.texts }}{{ $all = append $all (tpl . (fromJson $.Values.data)) }}{{ end }}
results: {{ toJson $all }}
";

fn by_helm(texts: &[&str]) -> Output {
    let values = json!({"texts": texts, "data": data().to_string()});
    let dir = folder_with(&[
        ("Chart.yaml", SHOP_CHART_YAML),
        ("values.yaml", &values.to_string()),
        ("templates/all.yaml", CHART),
    ]);
    run(
        command(tool("helm"))
            .args(["template", "shop", "."])
            .current_dir(dir.path()),
        "",
    )
}

/// Expands a template as Helm would: with `missingkey=zero`, and with `<no value>` removed.
fn by_coracle(text: &str) -> Result<String, String> {
    let results = expand_here(&[text.to_owned()], &data(), &["missingkey=zero".to_owned()])?;
    Ok(results.concat().replace("<no value>", ""))
}

#[test]
fn templates_give_what_go_gives() {
    let texts: Vec<_> = GOOD.trim().lines().collect();
    let output = by_helm(&texts).success();
    let results = output.lines().find_map(|line| line.strip_prefix("results: ")).unwrap();
    let results: Vec<String> = serde_json::from_str(results).unwrap();
    assert_eq!(results.len(), texts.len());
    let mut differences = Vec::new();
    for (text, theirs) in texts.into_iter().zip(results) {
        let (ours, theirs) = (by_coracle(text), Ok(theirs));
        if ours != theirs {
            differences.push(format!("{text}\n  ours: {ours:?}\n  Go's: {theirs:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn templates_that_go_refuses_are_refused() {
    for text in BAD.trim().lines() {
        assert!(
            by_helm(&[text]).stderr.contains("error calling tpl"),
            "Go accepts {text}"
        );
        assert!(by_coracle(text).is_err(), "Coracle accepts {text}");
    }
}

//! The two things asked of a Git host: its refs, and one commit.

use std::{io, ops::ControlFlow, path::Path, sync::Arc};

use coracle_protocol::{Commit, Fault, Refs, RepoCredential, RepoUrl, Scheme};
use gix::{
    ObjectId,
    progress::Discard,
    protocol::{
        Command, Handshake, LsRefsCommand,
        fetch::{Arguments, Response},
        handshake::Ref,
        ls_refs::RefPrefixes,
        transport::{Protocol, Service, client::blocking_io::http::Transport},
    },
};
use sha2::{Digest, Sha256};
use url::Url;

use super::{
    http::{Client, Session},
    pack::Pack,
    snapshot::{Packs, Snapshot},
};
use crate::{
    blocking::Caller,
    limits::{MAX_GIT_OBJECT_BYTES, MAX_PACK_BYTES, MAX_REFS_BYTES, MIB},
};

const REF_PREFIXES: [&str; 3] = ["HEAD", "refs/heads/", "refs/tags/"];
const AGENT: &str = concat!("git/coracle-", env!("CARGO_PKG_VERSION"));

/// A repository as seen with one credential. What was fetched for one is never served to another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Identity([u8; 32]);

pub(super) struct Remote {
    client: Arc<Client>,
    url: Url,
    credential: Option<RepoCredential>,
}

impl Remote {
    pub(super) fn new(client: &Arc<Client>, url: &RepoUrl, credential: Option<&RepoCredential>) -> Result<Self, Fault> {
        if url.scheme() == Scheme::Ssh {
            return Err(Fault::lasting("only HTTP(S) is supported, not SSH; use the repository's `https://` URL"));
        }
        let mut url = Url::parse(&format!("{}/", url.as_str().trim_end_matches('/'))).map_err(Fault::lasting)?;
        // The HTTP client would send it as a credential of its own.
        url.set_username("").map_err(|()| Fault::lasting("the URL has no host"))?;
        Ok(Self { client: Arc::clone(client), url, credential: credential.cloned() })
    }

    pub(super) fn identity(&self) -> Identity {
        let credential = self.credential.as_ref().map(|it| (&it.username, it.password.expose()));
        Identity(Sha256::digest(format!("{} {credential:?}", self.url)).into())
    }

    pub(super) fn refs(&self, caller: &Caller) -> Result<Refs, Fault> {
        let mut connection = self.connect(MAX_REFS_BYTES, caller)?;
        let refs = connection.list_refs().map_err(|error| explain(&connection.session, &error))?;
        let entry = |advertised: &Ref| {
            let (name, id, peeled) = advertised.unpack();
            let wanted = |name: &&str| *name == "HEAD" || REF_PREFIXES.iter().skip(1).any(|it| name.starts_with(it));
            Some((str::from_utf8(name).ok().filter(wanted)?.to_owned(), peeled.or(id)?.to_string().try_into().ok()?))
        };
        Ok(refs.iter().filter_map(entry).collect())
    }

    /// Fetches the commit without its history, and without what it shares with `base`.
    pub(super) fn fetch(
        &self,
        commit: &Commit,
        base: Option<Arc<Snapshot>>,
        folder: &Path,
        caller: &Caller,
    ) -> Result<Snapshot, Fault> {
        let id = ObjectId::from_hex(commit.as_str().as_bytes()).map_err(Fault::lasting)?;
        let attempt = |base: Option<&Snapshot>| {
            let mut connection = self.connect(MAX_PACK_BYTES, caller)?;
            let packs = base.map(Snapshot::packs).cloned().unwrap_or_default();
            let pack = connection.fetch(id, base.map(Snapshot::commit), &packs, folder, caller);
            let pack = pack.map_err(|error| explain(&connection.session, &error))?;
            Snapshot::new(id, packs.with(pack), caller)
        };
        // Should a host leave out more than the base holds, the cache must not make that an error.
        match base.filter(|base| base.packs().has_room()).map(|base| attempt(Some(&base))) {
            Some(Err(Fault { passing: false, .. })) | None => attempt(None),
            Some(result) => result,
        }
    }

    fn connect(&self, max_bytes: usize, caller: &Caller) -> Result<Connection, Fault> {
        let session = Session::new(&self.client, &self.url, self.credential.clone(), max_bytes, caller)?;
        let url = gix::url::parse(self.url.as_str()).map_err(Fault::lasting)?;
        let mut transport = Transport::new_http(session.clone(), url, Protocol::V2, false);
        let handshake =
            gix::protocol::handshake(&mut transport, Service::UploadPack, |_| Ok(None), vec![], &mut Discard)
                .map_err(|error| explain(&session, &error))?;
        if handshake.capabilities.capability("object-format").is_some_and(|it| it.supports("sha1") == Some(false)) {
            return Err(Fault::lasting("only SHA-1 repositories are supported"));
        }
        Ok(Connection { session, transport, handshake })
    }
}

struct Connection {
    session: Session,
    transport: Transport<Session>,
    handshake: Handshake,
}

impl Connection {
    fn list_refs(&mut self) -> gix::Result<Vec<Ref>> {
        // A host that speaks only the old protocol has listed them already.
        if let Some(refs) = self.handshake.refs.take() {
            return Ok(refs);
        }
        let mut prefixes = RefPrefixes::new();
        prefixes.extend(REF_PREFIXES.map(Into::into));
        let command = LsRefsCommand::new(Some(prefixes), &self.handshake.capabilities, ("agent", Some(AGENT.into())));
        command.invoke_blocking(&mut self.transport, &mut Discard, false)
    }

    fn fetch(
        &mut self,
        commit: ObjectId,
        base: Option<ObjectId>,
        packs: &Packs,
        folder: &Path,
        caller: &Caller,
    ) -> gix::Result<Pack> {
        let version = self.handshake.server_protocol_version;
        let mut features = Command::Fetch.default_features(version, &self.handshake.capabilities);
        // Naming these turns them on. The first makes the old protocol send all history, the others reshape the answer.
        features.retain(|(name, _)| !["deepen-relative", "sideband-all", "packfile-uris"].contains(name));
        Response::check_required_features(version, &features)?;
        let mut arguments = Arguments::new(version, features, false);
        arguments.want(commit);
        if arguments.can_use_shallow() {
            if let Some(base) = base {
                arguments.shallow(base);
                arguments.have(base);
            }
            arguments.deepen(1);
        }
        let mut reader = arguments.send(&mut self.transport, true).map_err(gix::Error::from_error)?;
        if !Response::from_line_reader(version, &mut reader, true, false)?.has_pack() {
            return Err(gix::Error::from_error(io::Error::from(io::ErrorKind::UnexpectedEof)));
        }
        // In the old protocol, gix takes a refusal for the start of the pack.
        if let Some(Ok(Ok(line))) = reader.peek_data_line()
            && let Some(refusal) = line.strip_prefix(b"ERR ")
        {
            return Err(gix::Error::from_error(io::Error::other(String::from_utf8_lossy(refusal))));
        }
        // Setting a handler is what separates the pack from the host's remarks.
        let session = self.session.clone();
        reader.set_progress_handler(Some(Box::new(move |is_error, text| {
            if is_error {
                // A server's error that comes too late to be a 5xx.
                session.fail(Fault::passing(format!("the host gave up: {}", String::from_utf8_lossy(text).trim())));
            }
            ControlFlow::Continue(())
        })));
        Pack::receive(&mut reader, packs, folder, caller)
    }
}

fn explain(session: &Session, error: &gix::Error) -> Fault {
    let cause = error.iter_errors().last().map(ToString::to_string).unwrap_or_default();
    let cut_short = |error: &io::Error| error.kind() == io::ErrorKind::UnexpectedEof;
    session.take_fault().unwrap_or_else(|| {
        if let Some(fault) = error.iter_errors().find_map(|error| error.downcast_ref::<Fault>()) {
            fault.clone()
        } else if error.is_resource_exhausted() {
            Fault::lasting(format!("the commit has a file of more than {} MiB", MAX_GIT_OBJECT_BYTES / MIB))
        } else if cause.contains("not our ref") || cause.contains("not valid") {
            Fault::lasting("commit not found")
        } else if error.iter_errors().filter_map(|error| error.downcast_ref()).any(cut_short) {
            Fault::passing("the host's answer was cut short")
        } else {
            Fault::lasting(format!("{error}: {cause}"))
        }
    })
}

//! Reads a kubeconfig, and the token, key and certificate files that it names. kube would use their bytes unchanged.

use std::{
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use coracle_protocol::{Fault, decode_lossy, read_text_file};
use kube::config::{AuthInfo, Context, Kubeconfig};

/// Returns the merged kubeconfig, with `context` as its current context and with that context's files read into it.
pub(crate) fn load(paths: &[PathBuf], context: Option<String>) -> Result<Kubeconfig, Fault> {
    let mut file = merged(paths)?;
    file.current_context = context.or(file.current_context);
    let Some(current) = current_context(&file).cloned() else {
        return Ok(file);
    };
    let cluster = file.clusters.iter_mut().find(|named| named.name == current.cluster);
    if let Some(cluster) = cluster.and_then(|named| named.cluster.as_mut())
        && cluster.certificate_authority_data.is_none()
    {
        cluster.certificate_authority_data = encoded(cluster.certificate_authority.take())?;
    }
    let mut users = file.auth_infos.iter_mut();
    let user = users.find(|named| Some(&named.name) == current.user.as_ref());
    if let Some(user) = user.and_then(|named| named.auth_info.as_mut()) {
        read_credentials(user)?;
    }
    Ok(file)
}

pub(crate) fn current_context(file: &Kubeconfig) -> Option<&Context> {
    let name = file.current_context.as_ref()?;
    file.contexts.iter().find(|named| named.name == *name)?.context.as_ref()
}

/// As in kubectl, the first file that sets a value, or defines a name, wins.
fn merged(paths: &[PathBuf]) -> Result<Kubeconfig, Fault> {
    if let [path] = paths {
        return read_one(path);
    }
    paths.iter().try_fold(Kubeconfig::default(), |earlier, path| {
        read_one(path)
            .and_then(|next| earlier.merge(next).map_err(Fault::permanent))
            .map_err(|fault| fault.context(path.display()))
    })
}

fn read_one(path: &Path) -> Result<Kubeconfig, Fault> {
    let mut file = parse(&fs::read(path).map_err(Fault::permanent)?)?;
    // kubectl writes an empty name when there is no current context, and that must not hide a later file's.
    file.current_context.take_if(|name| name.is_empty());
    resolve_paths(&mut file, path.parent().unwrap_or(path));
    Ok(file)
}

/// A relative path starts at the folder of the kubeconfig that names it, which is no longer known after a merge.
fn resolve_paths(file: &mut Kubeconfig, folder: &Path) {
    let resolve = |name: &mut Option<String>| {
        *name = name
            .take()
            .filter(|name| !name.is_empty())
            .map(|name| folder.join(name).to_string_lossy().into_owned());
    };
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        resolve(&mut cluster.certificate_authority);
    }
    for user in file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        resolve(&mut user.token_file);
        resolve(&mut user.client_certificate);
        resolve(&mut user.client_key);
        // A bare command name is looked up on PATH.
        if let Some(exec) = &mut user.exec
            && exec.command.as_ref().is_some_and(|command| command.contains('/'))
        {
            resolve(&mut exec.command);
        }
    }
}

fn parse(bytes: &[u8]) -> Result<Kubeconfig, Fault> {
    let value = coracle_yaml::value(&decode_lossy(bytes))
        .map_err(|error| Fault::permanent(format!("it does not parse, at {error}")))?;
    // serde's own message may quote a credential.
    let file: Option<Kubeconfig> = serde_path_to_error::deserialize(value)
        .map_err(|error| Fault::permanent(format!("it does not parse, at `{}`", error.path())))?;
    Ok(file.unwrap_or_default())
}

fn read_credentials(user: &mut AuthInfo) -> Result<(), Fault> {
    if let Some(path) = &user.token_file {
        // As in kubectl, the file wins over `token` if it can be read.
        match read(path) {
            Ok(token) => user.token = Some(token.trim().to_owned().into()),
            Err(fault) if user.token.is_none() => return Err(fault),
            Err(_) => {}
        }
    }
    if user.client_certificate_data.is_none() {
        user.client_certificate_data = encoded(user.client_certificate.take())?;
    }
    if user.client_key_data.is_none() {
        user.client_key_data = encoded(user.client_key.take())?.map(Into::into);
    }
    Ok(())
}

fn read(path: &str) -> Result<String, Fault> {
    read_text_file(Path::new(path)).map_err(|error| Fault::permanent(format!("could not read {path}: {error}")))
}

fn encoded(path: Option<String>) -> Result<Option<String>, Fault> {
    path.map(|path| Ok(STANDARD.encode(read(&path)?))).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn loaded_user(folder: &Path, user: &str) -> Result<Value, Fault> {
        let text = format!(
            "\u{FEFF}contexts: [{{name: test, context: {{cluster: c, user: u}}}}]\r\n\
             users: [{{name: other, user: {{tokenFile: absent}}}}, {{name: u, user: {{{user}}}}}]\r\n"
        );
        fs::write(folder.join("config"), text).unwrap();
        let file = load(&[folder.join("config")], Some("test".into()))?;
        Ok(json!(file.auth_infos[1].auth_info))
    }

    #[test]
    fn a_token_file_is_read_as_it_was_saved_at_each_load() {
        let folder = tempfile::tempdir().unwrap();
        let user = |fields| loaded_user(folder.path(), fields);
        let missing = user("tokenFile: token").unwrap_err();
        assert!(missing.message.contains("token: No such file"), "{missing}");
        assert_eq!(user("tokenFile: token, token: inline").unwrap()["token"], "inline");
        for (saved, token) in [
            (&b"first\n"[..], "first"),
            (b"\xEF\xBB\xBFsecond\r\n", "second"),
            (b"\xFF\xFE3\0\r\0\n\0", "3"),
        ] {
            fs::write(folder.path().join("token"), saved).unwrap();
            assert_eq!(user("tokenFile: token, token: inline").unwrap()["token"], token);
        }
    }

    #[test]
    fn a_key_and_a_command_are_found_beside_the_kubeconfig() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("key"), "\u{FEFF}a\r\nb\r\n").unwrap();
        let user = loaded_user(folder.path(), "client-key: key, exec: {command: bin/token}").unwrap();
        assert_eq!(user["client-key-data"], STANDARD.encode("a\nb\n"));
        assert_eq!(user["exec"]["command"], json!(folder.path().join("bin/token")));
    }

    #[test]
    fn the_first_of_several_files_wins_and_each_names_files_in_its_own_folder() {
        let folders = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let paths = folders.each_ref().map(|folder| folder.path().join("config"));
        let texts = [
            "{current-context: '', contexts: [{name: test, context: {cluster: c, user: u}}]}",
            "{current-context: test, users: [{name: u, user: {tokenFile: token}}]}",
            "{current-context: other, users: [{name: u, user: {token: third}}]}",
        ];
        for (path, text) in paths.iter().zip(texts) {
            fs::write(path, text).unwrap();
        }
        fs::write(folders[1].path().join("token"), "second").unwrap();
        let file = load(&paths, None).unwrap();
        assert_eq!(file.current_context.as_deref(), Some("test"));
        assert_eq!(json!(file.auth_infos[0].auth_info)["token"], "second");

        fs::write(&paths[2], "users: 1").unwrap();
        let broken = load(&paths, None).unwrap_err();
        assert!(broken.message.starts_with(paths[2].to_str().unwrap()), "{broken}");
    }
}

//! The names and tokens by which E2B's SDKs know a sandbox. The edge gives them out, and gateways check them.
//!
//! A signed URL is a hash over the access token itself, so a gateway must be able to make that token. Tokens are therefore
//! derived from the keyring, and Redis holds nothing of them.

use crate::model::access::KeyRef;
use crate::model::id::Id;
use crate::model::keyring::Keyring;
use crate::model::record::Project;
use crate::model::vocabulary::Kind;
use data_encoding::HEXLOWER_PERMISSIVE;

/// The port at which the SDKs look for `envd`, E2B's program in a sandbox. The gateway answers there.
pub const ENVD_PORT: u16 = 49983;
/// The release of `envd` whose features the gateway has. The SDKs use no feature of a later one.
pub const ENVD_VERSION: &str = "0.6.4";
/// The header that the SDKs send an API key in.
pub const KEY_HEADER: &str = "x-api-key";
pub const KEY_PREFIX: &str = "e2b_";
/// Where, in the control API, the signed URLs for builds' files are.
pub const UPLOADS_PATH: &str = "/davit-build-files";

/// An API key in the form that some SDKs insist on.
pub fn encode_key(key: &str) -> String {
    format!("{KEY_PREFIX}{}", HEXLOWER_PERMISSIVE.encode(key.as_bytes()))
}

/// `None` if the key is not in the form of [`encode_key`].
pub fn decode_key(key: &str) -> Option<String> {
    String::from_utf8(HEXLOWER_PERMISSIVE.decode(key.strip_prefix(KEY_PREFIX)?.as_bytes()).ok()?).ok()
}

/// The SDKs put an id in host names, so they are given it with a hyphen. This returns the id behind such a text.
pub fn id_of(kind: &Kind, text: &str) -> Option<Id> {
    let random = text.strip_prefix(kind.id_prefix())?.strip_prefix('-').filter(|random| Id::is_random_part(random))?;
    Some(format!("{}_{random}", kind.id_prefix()).as_str().into())
}

/// The port and the sandbox in a host name's label such as `3000-sbx-…`.
pub fn split_label(label: &str) -> Option<(u16, Id)> {
    let (port, sandbox) = label.split_once('-')?;
    Some((port.parse().ok()?, id_of(&Kind::Sandbox, sandbox)?))
}

/// The tokens that let `key` run commands in a sandbox: the one to give out, then those of earlier secret keys.
pub fn access_tokens(keyring: &Keyring, sandbox: &Id, key: &KeyRef) -> Vec<String> {
    keyring.tokens(&format!("access:{sandbox}:{}", key.digest()))
}

/// The tokens that open a private sandbox's ports, in the same order.
pub fn traffic_tokens(keyring: &Keyring, sandbox: &Id) -> Vec<String> {
    keyring.tokens(&format!("traffic:{sandbox}"))
}

/// The signatures of the URL that takes a build's files. `path` says whose they are, and until when.
pub fn upload_signatures(keyring: &Keyring, path: &str) -> Vec<String> {
    keyring.tokens(&format!("upload:{path}"))
}

/// The name of the secret that holds a registry's login. Each login has its own, so a wrong one replaces no other.
pub fn registry_secret_name(keyring: &Keyring, project: &Project, login: &str) -> Option<String> {
    keyring.tokens(&format!("registry:{project}:{login}")).first().map(|digest| format!("registry-{}", &digest[..16]))
}

/// The SDKs insist that a build's id is a UUID, so they are given its random part as one.
pub fn uuid_of(id: &Id) -> String {
    let random = id.as_str().rsplit('_').next().and_then(|random| u128::from_str_radix(random, 32).ok());
    let hex = format!("{:032x}", random.unwrap_or_default());
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// The build that [`uuid_of`] gives this text for.
pub fn build_of(uuid: &str) -> Option<Id> {
    let number = u128::from_str_radix(&uuid.replace('-', ""), 16).ok()?;
    let digits = (0..20).rev().map(|place| char::from_digit((number >> (5 * place)) as u32 % 32, 32));
    let id: Id = format!("{}_{}", Kind::Build.id_prefix(), digits.collect::<Option<String>>()?).as_str().into();
    (uuid_of(&id) == uuid).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::access::{Credential, Scope};
    use data_encoding::BASE64;

    #[test]
    fn only_a_whole_id_is_read_from_a_label() {
        let id = Id::random("sbx");
        assert_eq!(split_label(&format!("3000-{}", id.to_name())), Some((3000, id.clone())));
        for label in ["3000-sbx-web".into(), id.to_name(), format!("3000-{}--acme", id.to_name())] {
            assert_eq!(split_label(&label), None, "{label}");
        }
    }

    #[test]
    fn a_builds_id_comes_back_from_its_uuid_and_from_no_other() {
        for id in [Id::random("build"), "build_00000000000000000001".into(), "build_vvvvvvvvvvvvvvvvvvvv".into()] {
            assert_eq!(build_of(&uuid_of(&id)), Some(id));
        }
        assert_eq!([build_of("ffffffff-0000-0000-0000-000000000001"), build_of("1"), build_of("")], [None, None, None]);
    }

    #[test]
    fn a_token_is_for_one_sandbox_and_one_key_and_outlasts_a_change_of_the_secret_key() {
        let [old, new] = [1, 2].map(|byte| BASE64.encode(&[byte; 32]));
        let before = Keyring::from_settings(Some(&old), None).unwrap();
        let (a, b) = (Id::random("sbx"), Id::random("sbx"));
        let key = KeyRef::from(Credential::mint(Default::default(), Scope::Write).1);
        let token = access_tokens(&before, &a, &key).remove(0);
        let others = [access_tokens(&before, &b, &key), access_tokens(&before, &a, &KeyRef::Admin)];
        assert!(!others.concat().contains(&token) && !traffic_tokens(&before, &a).contains(&token));
        assert_eq!(access_tokens(&Keyring::from_settings(Some(&new), Some(&old)).unwrap(), &a, &key)[1], token);
    }
}

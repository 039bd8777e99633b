//! Redis's users.

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

/// The Redis commands that the scripts may call. Redis checks each call against the user who ran the script, and the
/// scripts share a library. An installation keeps the ACL that it began with, so a command added here breaks upgrades.
pub const SCRIPT_COMMANDS: &str = "del exists get hdel hexists hget hgetall hincrby hkeys hlen hmget hrandfield hscan \
    hset hsetnx hvals incr info llen lpop lpush lrange ltrim pexpire publish rpush sadd scard set smembers smismember \
    srandmember srem sscan time xadd xdel xlen xrange xrevrange xtrim zadd zcard zcount zinterstore zpopmin \
    zrandmember zrange zrangebyscore zrem zremrangebyscore zrevrange zrevrangebyscore zscore";
const COMMON_COMMANDS: &str = "eval evalsha ping role";
/// Each Redis user, and the commands that it needs besides the common ones and the scripts'.
pub const USERS: [(&str, &str); 3] =
    [("edge", "xread blpop wait"), ("sidecar", "xread blpop subscribe"), ("gateway", "xread blpop subscribe wait")];

/// The rules that allow a user its commands.
pub fn command_rules((user, own): (&str, &str)) -> Vec<String> {
    let for_backups = if user == "sidecar" { davit_controllers::backup::COMMANDS } else { "" };
    let commands = [COMMON_COMMANDS, own, SCRIPT_COMMANDS, for_backups].into_iter().flat_map(str::split_whitespace);
    commands.map(|command| format!("+{command}")).collect()
}

/// A line of an ACL file, without its first word. It has only the password's digest.
pub fn acl_rule(user: (&str, &str), password: &str) -> String {
    let (name, commands) = (user.0, command_rules(user).join(" "));
    format!("{name} on #{} ~{{davit}}:* resetchannels &{{davit}}:* -@all {commands}", digest(password))
}

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    HEXLOWER.encode(&Sha256::digest(bytes))
}

/// A new ACL file. `passwords` are those of [`USERS`].
pub fn file(admin_password: &str, passwords: &[String; 3]) -> String {
    let rules = USERS.into_iter().zip(passwords).map(|(user, password)| format!("user {}\n", acl_rule(user, password)));
    // Nobody can log in as `default`, but Redis replays its append-only file as that user.
    let own =
        format!("user default off resetpass ~* &* +@all\nuser admin on #{} ~* &* +@all\n", digest(admin_password));
    own + &rules.collect::<String>()
}

/// An ACL file, with the commands added that Davit's users lack. All else in it stays.
pub fn completed(file: &str) -> String {
    let complete = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let user = USERS.into_iter().find(|(name, _)| words.starts_with(&["user", name]));
        let lacking = user.into_iter().flat_map(command_rules).filter(|rule| !words.contains(&rule.as_str()));
        lacking.fold(line.to_owned(), |line, rule| line + " " + &rule) + "\n"
    };
    file.lines().map(complete).collect()
}

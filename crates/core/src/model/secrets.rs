//! Keeps tokens and passwords out of profiles, which people pass around.
//!
//! Of a command's words, only those that are known to be harmless are kept. Prose, such as a launcher's messages, cannot
//! be treated so, and is searched for the usual forms of a secret.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::environment::{is_named_like_a_secret, is_tuning_variable};

pub const HIDDEN: &str = "(hidden)";

/// Such as `-3`, `1e-4`, `64M` or `4x4x2`. A long run of digits could be a key.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[-+]?\.?[0-9]{1,10}([.,:x][0-9]{1,10}){0,5}\.?([eE][-+]?[0-9]{1,3})?[kKmMgG]?$").expect("valid")
});
/// After one dash a value may follow the letter at once, as in `-pS3cret`, so only plain words and `-N4` pass.
static OPTION: LazyLock<Regex> = LazyLock::new(|| {
    let word = "[a-zA-Z][a-z]{0,19}[0-9]{0,3}";
    Regex::new(&format!(
        r"^(--|:|--{word}([-_.]{word}){{0,7}}|-[a-z]{{1,12}}([-_.][a-z]{{1,12}}){{0,7}}|-[a-zA-Z][0-9]{{0,6}})$"
    ))
    .expect("valid")
});
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[A-Z][A-Z0-9_]{0,63}$").expect("valid"));
/// A library's setting is a name, a number, a path or a list of those. One with more inside may carry a command or a URL.
static CARRIES_MORE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"\w=|://|[{"']|\s-"#).expect("valid"));

/// What comes just before a value: `NAME=`, a launcher's `-genv NAME ` or `--mca NAME `, or a flag such as `--token `.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let flag = r"(?:^|[\s'\x22])--?";
    let launchers = r"(?:g?env|setenv|(?:g|prte|pmix)?mca)";
    Regex::new(&format!(r"([\w-]+)=|{flag}{launchers}\s+['\x22]?(\w+)['\x22]?\s+|{flag}([\w-]+)\s")).expect("valid")
});
/// The user and password of a URL.
static USER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://[^\s/]+@").expect("valid"));
/// What comes before a URL's query, the value of an HTTP header and a secret field of JSON.
static BEFORE_CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?i)(://[^\s?]*\?|\b(?:bearer|authorization: \w+) +|(?:token|key|secret|password)["']: *["'])[^\s"']+"#,
    )
    .expect("valid")
});

/// Hides the secrets that can be recognised in a line of output.
pub fn without_secrets(text: &str) -> String {
    let (mut safe, mut copied, mut searched) = (String::new(), 0, 0);
    while let Some(found) = NAME.captures_at(text, searched) {
        let name = found.iter().skip(1).flatten().next().expect("each alternative has a name");
        searched = name.end();
        if is_named_like_a_secret(name.as_str()) {
            let start = found.get_match().end();
            safe.extend([&text[copied..start], HIDDEN]);
            copied = start + value_length(&text[start..], open_quote(&text[..start]));
            searched = copied;
        }
    }
    safe.push_str(&text[copied..]);
    let safe = USER.replace_all(&safe, format!("://{HIDDEN}@"));
    BEFORE_CREDENTIAL.replace_all(&safe, format!("${{1}}{HIDDEN}")).into_owned()
}

/// The value of one of a library's variables, as a profile may hold it.
pub fn harmless_setting(value: &str) -> String {
    if CARRIES_MORE.is_match(value) { HIDDEN.into() } else { value.into() }
}

/// Keeps the names of options and variables, numbers, paths that exist, programs on the PATH and the libraries' settings.
pub fn harmless_words(words: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut previous = "";
    for word in words {
        let follows_secret_name = !previous.contains(['=', '/']) && is_named_like_a_secret(previous);
        let is_option = word.starts_with("--") && OPTION.is_match(word.split('=').next().unwrap_or_default());
        kept.push(if follows_secret_name && !is_option && !exists(word) { HIDDEN.into() } else { harmless_word(word) });
        previous = word;
    }
    kept
}

fn harmless_word(word: &str) -> String {
    if OPTION.is_match(word) || NUMBER.is_match(word) || exists(word) {
        return word.into();
    }
    // Base64 ends in equals signs too.
    let Some((name, value)) = word.split_once('=').filter(|(_, value)| !value.trim_matches('=').is_empty()) else {
        return HIDDEN.into();
    };
    if is_tuning_variable(name) {
        format!("{name}={}", harmless_setting(value))
    } else if OPTION.is_match(name) || VARIABLE.is_match(name) {
        let is_harmless = exists(value) || (NUMBER.is_match(value) && !is_named_like_a_secret(name));
        format!("{name}={}", if is_harmless { value } else { HIDDEN })
    } else {
        HIDDEN.into()
    }
}

fn exists(word: &str) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    Path::new(word).exists() || std::env::split_paths(&folders).any(|folder| folder.join(word).is_file())
}

/// The quote that is still open at the end of this text, as a shell would read it.
fn open_quote(text: &str) -> Option<char> {
    text.chars().fold(None, |open, symbol| match open {
        None if symbol == '"' || symbol == '\'' => Some(symbol),
        _ => open.filter(|&quote| quote != symbol),
    })
}

/// A value ends where its shell word does. Inside quotes that is not before they close.
fn value_length(text: &str, outer: Option<char>) -> usize {
    let (mut inner, mut symbols) = (None, text.char_indices().skip_while(|(_, symbol)| symbol.is_whitespace()));
    while let Some((index, symbol)) = symbols.next() {
        match symbol {
            '\\' => _ = symbols.next(),
            _ if Some(symbol) == inner => inner = None,
            _ if inner.is_some() => {}
            _ if Some(symbol) == outer || (outer.is_none() && symbol.is_whitespace()) => return index,
            '"' | '\'' => inner = Some(symbol),
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_passing_a_secret_is_hidden() {
        for (command, safe) in [
            ("mpirun -x HF_TOKEN=abc -x NCCL_ALGO=Ring", "mpirun -x HF_TOKEN=(hidden) -x NCCL_ALGO=Ring"),
            ("mpiexec -genv HF_TOKEN abc -genv A 1", "mpiexec -genv HF_TOKEN (hidden) -genv A 1"),
            ("mpirun -q --mca my_token 'a b' -n 2", "mpirun -q --mca my_token (hidden) -n 2"),
            ("mpirun -x \"HF_TOKEN=a b\" -n 2", "mpirun -x \"HF_TOKEN=(hidden)\" -n 2"),
            (r"env PASSWORD='x y' DB_PASS=a\ b run", "env PASSWORD=(hidden) DB_PASS=(hidden) run"),
            ("srun --export=A=1,MY_KEY=a,b -n 2", "srun --export=A=1,MY_KEY=(hidden) -n 2"),
            ("wrap -v --api-key abc --token=def", "wrap -v --api-key (hidden) --token=(hidden)"),
            ("GET https://a/b?sig=abc failed", "GET https://a/b?(hidden) failed"),
            (r#"Authorization: Bearer abc {"token":"def"}"#, r#"Authorization: Bearer (hidden) {"token":"(hidden)"}"#),
            ("http://user:p@ss@proxy:3128/a@b", "http://(hidden)@proxy:3128/a@b"),
        ] {
            assert_eq!(without_secrets(command), safe);
        }
    }

    #[test]
    fn settings_and_prose_stay_as_they_are() {
        for text in ["mpirun --mca btl_openib_pkey 0x7fff -x UCX_IB_PKEY=1", "host key verification failed"] {
            assert_eq!(without_secrets(text), text);
        }
    }

    fn kept(command: &str) -> String {
        harmless_words(&command.split(' ').map(String::from).collect::<Vec<_>>()).join(" ")
    }

    #[test]
    fn names_of_options_numbers_and_existing_paths_are_kept() {
        let command = "sh -n 2 -N4 -bind-to --lr=1e-4 --model.n_layers 4x4 -x NCCL_ALGO=Ring OMP_NUM_THREADS=8 /dev/null : --in=/";
        assert_eq!(kept(command), command);
    }

    #[test]
    fn any_other_word_is_hidden() {
        for (command, safe) in [
            ("--wandb.api_key S3cr3t --resume", "--wandb.api_key (hidden) --resume"),
            ("--token 123456 --pin=1234567890123456", "--token (hidden) --pin=(hidden)"),
            ("--password -abc -genv MY_KEY 7", "--password (hidden) -genv (hidden) (hidden)"),
            (r#"{"token":"S"} https://a/b?sig=S -pS3cr3t --aB9xQ"#, "(hidden) (hidden) (hidden) (hidden)"),
            (
                "DB=S --export=ALL,A=S wandb.id=S QUJDRA== NCCL_X=a?b=S",
                "DB=(hidden) --export=(hidden) (hidden) (hidden) NCCL_X=(hidden)",
            ),
        ] {
            assert_eq!(kept(command), safe);
        }
    }
}

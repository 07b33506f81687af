//! The URL of a database server, read so that it never promises more TLS than the driver delivers.
//!
//! The drivers pass over a parameter that they don't know, and over a root certificate unless the mode is one that
//! verifies. No message here repeats a value, since the URL may hold a password.

use url::Url;

use crate::settings::problem::suggestion;

/// What one driver reads in a URL. Of several spellings, the usual one is first.
struct Driver {
    mode_keys: &'static [&'static str],
    root_keys: &'static [&'static str],
    other_keys: &'static [&'static str],
    modes: &'static [(&'static str, Mode)],
    /// The setting that verifies both the certificate and the name in it.
    verify: (&'static str, &'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    MayBePlain,
    Encrypted,
    Verified,
}

const POSTGRES: Driver = Driver {
    mode_keys: &["sslmode", "ssl-mode"],
    root_keys: &["sslrootcert", "ssl-root-cert", "ssl-ca"],
    other_keys: &["application_name", "dbname", "host", "hostaddr", "options", "password", "port", "user"],
    modes: &[
        ("disable", Mode::MayBePlain),
        ("allow", Mode::MayBePlain),
        ("prefer", Mode::MayBePlain),
        ("require", Mode::Encrypted),
        ("verify-ca", Mode::Verified),
        ("verify-full", Mode::Verified),
    ],
    verify: ("sslmode", "verify-full"),
};

const MYSQL: Driver = Driver {
    mode_keys: &["ssl-mode", "sslmode"],
    root_keys: &["ssl-ca", "sslca"],
    other_keys: &["charset", "collation", "socket", "time-zone", "timezone", "tls-sni-servername"],
    modes: &[
        ("DISABLED", Mode::MayBePlain),
        ("PREFERRED", Mode::MayBePlain),
        ("REQUIRED", Mode::Encrypted),
        ("VERIFY_CA", Mode::Verified),
        ("VERIFY_IDENTITY", Mode::Verified),
    ],
    verify: ("ssl-mode", "VERIFY_IDENTITY"),
};

const KEYS_OF_BOTH: &[&str] = &["sslcert", "ssl-cert", "sslkey", "ssl-key", "statement-cache-capacity"];

/// Demands that PostgreSQL's own client takes from the environment, and that the driver ignores.
const IGNORED_DEMANDS: [(&str, &str); 2] = [("PGCHANNELBINDING", "require"), ("PGREQUIRESSL", "1")];

/// The URL to give the driver, or what to write instead.
///
/// A URL that asks for any verification gets all of it. The drivers trust the system's roots besides the one that is
/// named, so with no check of the name, any certificate from a public authority would do.
pub(crate) fn server_url(text: &str) -> Result<Url, String> {
    read(text, |name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn read(text: &str, env: impl Fn(&str) -> Option<String>) -> Result<Url, String> {
    let mut url =
        Url::parse(text).or(Err("this is not a valid URL; percent-encode any `/`, `#` or `?` in its password"))?;
    let is_mysql = url.scheme() == "mysql";
    let driver = if is_mysql { &MYSQL } else { &POSTGRES };
    let env = |name| env(name).filter(|_| !is_mysql);
    url.query_pairs().try_for_each(|(key, value)| driver.check_parameter(&key, &value))?;

    let root = sole_value(&url, driver.root_keys)?;
    let mode = match (sole_value(&url, driver.mode_keys)?, env("PGSSLMODE")) {
        (Some(mode), _) => Some(driver.mode(driver.verify.0, &mode)?),
        (None, Some(mode)) => Some(driver.mode("PGSSLMODE", &mode)?),
        (None, None) => None,
    };
    let verifies = match (mode, &root) {
        (_, Some(root)) if root == "system" => {
            return Err(driver.advise(format!("the system's roots always count, so remove `{}`", driver.root_keys[0])));
        }
        (Some(Mode::MayBePlain), Some(_)) => {
            return Err(driver.advise(format!("in this mode `{}` is not checked", driver.root_keys[0])));
        }
        (Some(Mode::Verified), _) | (_, Some(_)) => true,
        (Some(Mode::Encrypted), None) => env("PGSSLROOTCERT").is_some(),
        (Some(Mode::MayBePlain) | None, None) => false,
    };
    if verifies {
        // The driver takes the last mode that it is given.
        url.query_pairs_mut().append_pair(driver.verify.0, driver.verify.1);
    } else if let Some((name, _)) = IGNORED_DEMANDS.iter().find(|(name, value)| env(name).as_deref() == Some(value)) {
        return Err(driver.advise(format!("the driver ignores {name}")));
    }
    Ok(url)
}

fn sole_value(url: &Url, spellings: &[&str]) -> Result<Option<String>, String> {
    let mut values = url.query_pairs().filter(|(key, _)| spellings.contains(&&**key)).map(|(_, value)| value);
    match (values.next(), values.next()) {
        (first, None) => Ok(first.map(Into::into)),
        _ => Err(format!("give `{}` only once", spellings.join("` or `"))),
    }
}

impl Driver {
    fn check_parameter(&self, key: &str, value: &str) -> Result<(), String> {
        let known = || [self.mode_keys, self.root_keys, self.other_keys, KEYS_OF_BOTH].into_iter().flatten().copied();
        let option = key.strip_prefix("options[").and_then(|rest| rest.strip_suffix(']')).map(|_| "options");
        if self.mode_keys.iter().any(|mode| value.contains(&format!("{mode}="))) {
            Err("put `&` between the URL's parameters".into())
        } else if known().any(|known| known == option.unwrap_or(key)) {
            Ok(())
        } else if key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
            let other_spelling = suggestion(key, known());
            Err(self.advise(format!("the driver would ignore `{key}`, so remove it{other_spelling}")))
        } else {
            Err("this has a parameter that the driver would ignore; percent-encode any `?` in its password".into())
        }
    }

    fn mode(&self, source: &str, given: &str) -> Result<Mode, String> {
        let found = self.modes.iter().find(|(name, _)| name.eq_ignore_ascii_case(given));
        let names = || Vec::from_iter(self.modes.iter().map(|(name, _)| *name)).join(", ");
        found.map(|(_, mode)| *mode).ok_or_else(|| format!("`{source}` must be one of {}", names()))
    }

    fn advise(&self, mistake: String) -> String {
        let (key, mode) = self.verify;
        format!("{mistake} (to verify the server, write `{key}={mode}`)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_with(url: &str, variables: &[(&str, &str)]) -> Result<String, String> {
        let env = |name: &str| variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.to_string());
        read(url, env).map(Into::into)
    }

    #[test]
    fn a_url_that_asks_for_some_verification_gets_all_of_it() {
        for (url, variables) in [
            ("postgres://db/a?sslmode=require&sslrootcert=ca.pem", &[][..]),
            ("postgresql://db/a?ssl-ca=ca.pem", &[]),
            ("postgres://db/a?sslmode=verify-ca", &[]),
            ("postgres://db/a?sslmode=require", &[("PGSSLROOTCERT", "ca.pem")]),
            ("postgres://db/a?port=1", &[("PGSSLMODE", "verify-ca"), ("PGCHANNELBINDING", "require")]),
        ] {
            assert_eq!(read_with(url, variables).unwrap(), format!("{url}&sslmode=verify-full"));
        }
        for url in ["mysql://db/a?ssl-mode=required&ssl-ca=ca.pem", "mysql://db/a?sslmode=VERIFY_CA"] {
            assert_eq!(read_with(url, &[]).unwrap(), format!("{url}&ssl-mode=VERIFY_IDENTITY"));
        }
    }

    #[test]
    fn any_other_url_that_the_driver_understands_stays_as_it_is() {
        for url in ["postgres://u:p%2F@db/a", "postgres://db/a?sslmode=require&options[search_path]=b", "mysql://db/a"]
        {
            assert_eq!(read_with(url, &[]).unwrap(), url);
        }
        assert!(read_with("mysql://db/a", &[("PGSSLMODE", "nonsense")]).is_ok());
    }

    #[test]
    fn what_the_driver_would_ignore_is_a_mistake_that_says_what_to_write() {
        for (url, variables, advice) in [
            ("postgres://db/a?sslmode=require&channel_binding=require", &[][..], "`sslmode=verify-full`"),
            ("postgres://db/a?ssl=true", &[], "ignore `ssl`"),
            ("postgres://db/a?sslmode=verify-full&sslrootcrt=a", &[], "did you mean `sslrootcert`?"),
            ("postgres://db/a?sslmode=verify-full&ssl-mode=disable", &[], "only once"),
            ("postgres://db/a?sslmode=prefer&sslrootcert=a", &[], "is not checked"),
            ("postgres://db/a?sslrootcert=system", &[], "remove `sslrootcert`"),
            ("postgres://db/a?user=me?sslmode=verify-full", &[], "put `&` between"),
            ("postgres://db/a", &[("PGSSLMODE", "verify_full")], "`PGSSLMODE` must be one of"),
            ("postgres://db/a", &[("PGCHANNELBINDING", "require")], "ignores PGCHANNELBINDING"),
            ("postgres://me:1?hidden@db/a", &[], "percent-encode"),
            ("mysql://db/a?sslMode=VERIFY_IDENTITY", &[], "`ssl-mode=VERIFY_IDENTITY`"),
            ("mysql://db/a?ssl-mode=verify-full", &[], "VERIFY_IDENTITY"),
            ("mysql://db/a?sslrootcert=hidden", &[], "ignore `sslrootcert`"),
        ] {
            let mistake = read_with(url, variables).unwrap_err();
            assert!(mistake.contains(advice) && !mistake.contains("hidden"), "{url}: {mistake}");
        }
    }
}

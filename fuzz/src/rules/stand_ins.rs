//! The little that path handling needs from the settings module, which would bring the whole crate along.

pub(crate) mod settings {
    pub(crate) type Table<T> = std::collections::BTreeMap<String, T>;

    pub(crate) struct UpstreamSettings {
        pub(crate) path_root: Option<String>,
    }

    pub(crate) mod problem {
        pub(crate) struct KeyPath;

        impl KeyPath {
            pub(crate) fn new(_: &str) -> Self {
                Self
            }

            pub(crate) fn key(self, _: &str) -> Self {
                self
            }
        }

        pub(crate) struct Problems;

        impl Problems {
            pub(crate) fn check<T>(&mut self, _: KeyPath, result: Result<T, &str>) -> Option<T> {
                Some(result.unwrap())
            }
        }
    }
}

pub(super) mod evidence {
    #[derive(Debug, Default)]
    pub(crate) struct Digest;

    impl Digest {
        pub(crate) fn of<T>(_: &T) -> Self {
            Self
        }
    }
}

pub(super) mod arguments {
    pub(crate) struct Found<'a> {
        pub(crate) text: std::borrow::Cow<'a, str>,
        pub(crate) is_source: bool,
        pub(crate) is_url: bool,
    }
}

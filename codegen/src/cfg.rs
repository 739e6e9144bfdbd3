//! `cfg` options, which must be the same in the device's compilation as in the host's.

use std::env;

/// Makes rustc warn of each condition that a crate tests and that neither it nor cargo defines.
pub(crate) const CHECK_FLAGS: [&str; 3] =
    ["--check-cfg=cfg(test, docsrs)", "--check-cfg=cfg(feature, values(any()))", "--force-warn=unexpected_cfgs"];

/// Settings for `--cfg`, such as `feature="fast"`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cfgs(pub Vec<String>);

impl Cfgs {
    /// The options that cargo gives this build script's package, from its features, its profile and `RUSTFLAGS`.
    pub fn of_package() -> Self {
        let features = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
        let features = features.split_terminator(',').map(|name| format!("feature={name:?}"));
        let of_profile = env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").map(|_| "debug_assertions".to_owned());
        Self(features.chain(Self::of_rustflags().0).chain(of_profile).collect())
    }

    /// The options in `RUSTFLAGS`, which cargo gives every crate.
    pub fn of_rustflags() -> Self {
        let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().replace("--cfg\x1f", "--cfg=");
        Self(flags.split('\x1f').filter_map(|flag| flag.strip_prefix("--cfg=")).map(str::to_owned).collect())
    }

    /// The names of the cargo features among the options.
    pub fn features(&self) -> Vec<String> {
        let names = self.0.iter().filter_map(|setting| setting.strip_prefix("feature="));
        names.map(|name| name.trim_matches('"').to_owned()).collect()
    }

    /// The options that these files mention. Leaving out the others keeps them from changing a cache key.
    pub fn named_in(&self, files: &[Vec<u8>]) -> Self {
        let is_named = |part: &str| {
            // `debug_assert!` tests the condition without naming it.
            let part = part.trim().replace("debug_assertions", "debug_assert");
            files.iter().any(|text| String::from_utf8_lossy(text).contains(&part))
        };
        Self(self.0.iter().filter(|setting| setting.split('=').all(is_named)).cloned().collect())
    }

    pub fn flags(&self) -> Vec<String> {
        self.0.iter().map(|setting| format!("--cfg={setting}")).collect()
    }

    /// The conditions in rustc's `warnings` under [`CHECK_FLAGS`] that are off on the device.
    pub fn unset(&self, warnings: &str) -> Vec<String> {
        // Each warning advises `--check-cfg=cfg(NAME)` or `--check-cfg=cfg(NAME, values("VALUE"))`.
        let advice = warnings.lines().filter_map(|line| line.split_once("`--check-cfg=cfg(")?.1.strip_suffix(")`"));
        let tested = advice.map(|it| it.trim_end_matches(')').replace(", values(", "="));
        let is_off = |tested: &String| !self.0.iter().any(|it| it.replace(' ', "") == tested.replace(' ', ""));
        tested.filter(is_off).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

//! The versions of OpenShift and OKD.

pub use semver::Version;

/// A minor release, numbered so that the next one is one more. 5.0 takes the place of 4.23.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(pub u64);

impl Minor {
    fn new(major: u64, minor: u64) -> Self {
        let first = if major == 5 { 4023 } else { major.min(1 << 32) * 1000 };
        Self(first + minor.min(900))
    }

    pub fn of(version: &Version) -> Self {
        Self::new(version.major, version.minor)
    }

    /// From `4.21`, or from any version that begins so.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().trim_start_matches('v').split(['.', '-', '+']).map(|part| part.parse().ok());
        Some(Self::new(numbers.next()??, numbers.next()??))
    }

    /// The one that carries this version of Kubernetes: 4.y has 1.(y+13).
    pub fn of_kubelet(version: &str) -> Option<Self> {
        Some(Self::new(4, Self::parse(version)?.0.checked_sub(1013)?))
    }

    pub fn is_even(self) -> bool {
        self.0.is_multiple_of(2)
    }

    /// By how many minors kubelets may trail it.
    pub fn skew(self) -> u64 {
        if self.is_even() { 2 } else { 1 }
    }
}

pub fn parse(text: &str) -> Result<Version, String> {
    Version::parse(text).map_err(|_| format!("{:?} is no version; write it like 4.22.9", crate::clip(text, 80)))
}

#[test]
fn minors_follow_each_other() {
    let minor = |text| Minor::parse(text).unwrap();
    assert!(minor("4.10") > minor("4.9") && minor("4.23") == minor("5.0") && minor("4.22").is_even());
    assert_eq!(Minor::of_kubelet("v1.33.4+abc"), Some(Minor::of(&parse("4.20.0-okd-scos.1").unwrap())));
    assert_eq!([Minor::parse(""), Minor::parse("4"), Minor::parse("4.x")], [None; 3]);
}

//! The promises that cases check.

use std::fmt;

/// What a failure is reported under.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Promise {
    Exclusion,
    ToldFirst,
    Fencing,
    Reentry,
    Renewal,
    Recovery,
    Order,
    Prompt,
    NoOrphans,
    HonestErrors,
    Names,
    NoResidue,
    Admission,
    TimeLimits,
    Inspection,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, meaning) = match self {
            Self::Exclusion => ("Exclusion", "guards that conflict are never valid at once"),
            Self::ToldFirst => ("Told first", "a holder learns of a loss first, and it is final"),
            Self::Fencing => {
                ("Fencing", "a token is above those of all earlier conflicting grants")
            }
            Self::Reentry => {
                ("Re-entry", "an owner takes its lock again, and its last guard frees it")
            }
            Self::Renewal => {
                ("Renewal", "a claim lives for as long as it is wanted, and no longer")
            }
            Self::Recovery => {
                ("Recovery", "dead claims delay a live one by about one lease in all")
            }
            Self::Order => ("Order", "waiters are served in order of arrival"),
            Self::Prompt => ("Prompt", "a release wakes the next waiter"),
            Self::NoOrphans => {
                ("No orphans", "a claim has a guard or is withdrawn, and requests may repeat")
            }
            Self::HonestErrors => {
                ("Honest errors", "busy means busy, and an error names its cause")
            }
            Self::Names => ("Names", "names are compared byte for byte, and stay text"),
            Self::NoResidue => ("No residue", "state is bounded by the claims that are alive"),
            Self::Admission => {
                ("Admission", "a claim holds as soon as its mode lets it past those ahead")
            }
            Self::TimeLimits => ("Time limits", "hold_at_most and hold_at_least bound a hold"),
            Self::Inspection => ("Inspection", "observers see the live claims as they are"),
        };
        write!(f, "broken promise: {name} ({meaning})")
    }
}

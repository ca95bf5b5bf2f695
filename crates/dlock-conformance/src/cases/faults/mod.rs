//! What goes wrong in the field: callers that vanish, messages that are lost or late, outages, load.

mod cancel;
mod cut_off;
mod load;
mod messages;
mod outage;

pub(super) use self::cut_off::cut_off_holder;
use crate::harness::Case;

pub(super) fn general() -> Vec<Case> {
    [cancel::general(), messages::general(), cut_off::general(), outage::general(), load::general()]
        .concat()
}

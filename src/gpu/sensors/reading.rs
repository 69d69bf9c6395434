//! What the sensors say at one moment.

/// A driver may give any of these, or none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub watts: Option<f64>,
    /// All that the card has used, since some earlier time.
    pub joules: Option<f64>,
    pub celsius: Option<f64>,
    pub clock_mhz: Option<f64>,
}

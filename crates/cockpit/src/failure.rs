//! The ways in which a request fails.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Nothing can be delivered just now.
    #[error("{1}")]
    Outage(OutageCause, String),
    /// This request failed, and may work later.
    #[error("{1}")]
    Later(Setback, String),
    /// This request will never work as it is.
    #[error("{0}")]
    Refused(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutageCause {
    NoAnswer,
    /// We speak TLS, and the port does not.
    PlainPort,
    Certificate,
    ClientCertificate,
    CaFile,
    TokenFile,
    TokenRefused,
    AddressNotAllowed,
    /// 1.4.4 admits nobody until it has a list.
    NoAllowedAddresses,
    Redirect,
    UnknownCluster,
    /// A server in NATS mode has no route for starts and stops.
    RouteMissing,
    BrokerDown,
    /// It does not take our login or our subject, or a file with a secret cannot be used.
    BrokerRefuses,
    NobodyListens,
    /// The server, or something in front of it, has asked for a pause.
    Throttled,
    /// Something answers, but not as ClusterCockpit's API does.
    OtherAnswer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    DatabaseBusy,
    /// The server's `cluster.json` has a list of nodes that we cannot read.
    UnusableTopology,
    Unexplained,
}

impl Failure {
    pub fn later(message: impl Into<String>) -> Self {
        Self::Later(Setback::Unexplained, message.into())
    }

    pub fn is_an_outage(&self) -> bool {
        matches!(self, Self::Outage(..))
    }
}

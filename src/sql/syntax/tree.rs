//! Statements, once parsed.

use binrelay_protocol::wire::result::Value;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Statement {
    Select(Select),
    Set(Vec<Assignment>),
    Use(String),
    /// `BEGIN`, `COMMIT` and the like, which drivers send unasked. There is nothing to commit.
    Transaction,
    Show(Show),
    Kill {
        connection: Expr,
        only_query: bool,
    },
    /// With the channel that `FOR CHANNEL` names.
    Channel(ChannelCommand, Option<String>),
    Pipeline(String, PipelineCommand),
    Subscription(String, SubscriptionCommand),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Select {
    /// Each with its column's name. Empty for `*`.
    pub items: Vec<(Expr, String)>,
    /// As `database.table`, in lower case.
    pub table: Option<String>,
    pub condition: Option<Expr>,
    pub limit: Limit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Limit {
    pub skip: usize,
    pub take: usize,
}

/// Names are in lower case.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Assignment {
    User(String, Expr),
    /// No value means `DEFAULT`.
    System(Scope, String, Option<Expr>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Session,
    Global,
}

/// Whether a statement said `REPLICA` and `SOURCE`, or `SLAVE` and `MASTER`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spelling {
    Current,
    Old,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Show {
    /// With the channel that `FOR CHANNEL` names.
    Channel(ChannelView, Option<String>),
    /// With what `LIKE` or `WHERE` asks of each row.
    Variables(Scope, Option<Expr>),
    Status(Option<Expr>),
    Processlist,
    Grants,
    Databases,
    Tables,
    Warnings,
    Engines,
    Pipelines,
    /// Of one pipeline, or of all.
    Conflicts(Option<String>, Limit),
    Subscriptions,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ChannelView {
    ReplicaStatus(Spelling),
    ReplicaLag,
    Replicas(Spelling),
    KnownReplicas,
    Downstream,
    LogStatus,
    Logs,
    Events { file: Option<String>, offset: Option<u64>, limit: Limit },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ChannelCommand {
    Start {
        force: bool,
    },
    Stop,
    Reset {
        all: bool,
    },
    /// Option names are in upper case, with `SOURCE` for `MASTER`.
    ChangeSource(Vec<(String, crate::config::Secret)>),
    Flush,
    PurgeTo(String),
    PurgeBefore(Expr),
    /// With what should be a replica's UUID.
    Forget(String),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PipelineCommand {
    Refresh(Vec<String>),
    Start,
    Stop,
    Skip { gtid: String },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum SubscriptionCommand {
    Create(NewSubscription),
    Drop { if_present: bool },
    Fetch { count: u64, wait: Option<Expr> },
    Ack { batch: u64 },
    Rollback,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NewSubscription {
    pub temporary: bool,
    pub if_absent: bool,
    pub tables: Vec<String>,
    pub from: Origin,
    pub timeout: Option<Expr>,
    pub channel: Option<String>,
}

/// Where a subscription begins.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Origin {
    Earliest,
    Now,
    GtidSet(Expr),
    Time(Expr),
}

/// Names of variables are in lower case, and those of functions in upper case.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Expr {
    Literal(Value),
    User(String),
    System(Scope, String),
    Column(String),
    Call(String, Vec<Expr>),
    /// Operators of one precedence, from left to right. A list, so that length does not add depth.
    Chain(Box<Expr>, Vec<(Operator, Expr)>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    In(Box<Expr>, Vec<Expr>),
    /// So many of a unit, given in seconds.
    Interval(Box<Expr>, u32),
}

impl Expr {
    pub fn binary(left: Self, operator: Operator, right: Self) -> Self {
        Self::Chain(left.into(), vec![(operator, right)])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Like,
    Add,
    Subtract,
    Multiply,
    Divide,
}

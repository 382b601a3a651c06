//! `logboom transactions`

mod hanging;
mod reports;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Subcommand;
use logboom_client::admin::{Abort, ActiveProducer, TransactionFilter, single};
use logboom_client::{Admin, Error, TopicPartition};
use reports::{Described, Ended, Listing, Producers};

use super::common::{ConnectArgs, OutputArgs, block_on, java};

/// Show transactions and producers, and end transactions that are stuck.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  logboom transactions list --duration-filter 60000
  logboom transactions describe --transactional-id billing-1
  logboom transactions find-hanging --broker-id 1
  logboom transactions abort --topic orders --partition 0 --start-offset 550")]
pub struct Transactions {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Print every transactional id, with its state
    List {
        /// Only transactions that have been open for longer than this
        #[arg(long, value_name = "MS", allow_negative_numbers = true)]
        duration_filter: Option<i64>,
        /// Only ids that this regular expression matches in full
        #[arg(long, value_name = "REGEX")]
        transactional_id_pattern: Option<String>,
    },
    /// Print what the coordinator knows of a transactional id
    Describe {
        #[arg(long, value_name = "ID")]
        transactional_id: String,
    },
    /// Print what a partition knows of its producers
    DescribeProducers {
        #[command(flatten)]
        of: PartitionArgs,
        /// The replica to ask [default: the leader]
        #[arg(long, value_name = "ID")]
        broker_id: Option<i32>,
    },
    /// Find transactions that a partition holds open, and that no coordinator will end
    FindHanging(hanging::Search),
    /// Abort a hanging transaction in one partition
    Abort(AbortArgs),
    /// Abort a transaction through its coordinator, and fence its producer
    #[command(name = "forceTerminateTransaction")]
    ForceTerminate {
        #[arg(long = "transactionalId", value_name = "ID", alias = "transactional-id")]
        transactional_id: String,
    },
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct PartitionArgs {
    #[arg(long, value_name = "NAME")]
    topic: String,
    #[arg(long, value_name = "N")]
    partition: i32,
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct AbortArgs {
    #[command(flatten)]
    of: PartitionArgs,
    /// The transaction's first offset, as find-hanging prints it
    #[arg(long, value_name = "OFFSET", required_unless_present = "producer_id")]
    #[arg(conflicts_with_all = ["producer_id", "producer_epoch", "coordinator_epoch"])]
    start_offset: Option<i64>,
    /// With the two epochs, another way to name the transaction
    #[arg(long, value_name = "ID", requires_all = ["producer_epoch", "coordinator_epoch"])]
    producer_id: Option<i64>,
    #[arg(long, value_name = "EPOCH")]
    producer_epoch: Option<i16>,
    #[arg(long, value_name = "EPOCH", allow_negative_numbers = true)]
    coordinator_epoch: Option<i32>,
}

impl Transactions {
    pub fn run(self) -> Result<()> {
        let Transactions { action, output, connect } = self;
        block_on(async {
            let admin = connect.admin().await?;
            match action {
                Action::List { duration_filter, transactional_id_pattern: pattern } => {
                    let longer_than = duration_filter.and_then(|ms| ms.try_into().ok()).map(Duration::from_millis);
                    let filter = TransactionFilter { longer_than, pattern, ..TransactionFilter::default() };
                    let listed = admin.list_transactions(&filter).await.map_err(cannot("list transactions"))?;
                    output.print(&Listing::from(listed))
                }
                Action::Describe { transactional_id: id } => {
                    let told = single(admin.describe_transactions(&[&id]).await);
                    let told = told.map_err(cannot(&format!("describe {id:?}")))?;
                    output.print(&Described::new(id, told, admin.client().env().clock.unix_millis()))
                }
                Action::DescribeProducers { of, broker_id } => {
                    output.print(&Producers { producers: producers(&admin, &of.into(), broker_id).await? })
                }
                Action::FindHanging(search) => output.print(&search.run(&admin).await?),
                Action::Abort(flags) => output.print(&flags.run(&admin).await?),
                Action::ForceTerminate { transactional_id: id } => {
                    admin.force_terminate_transaction(&id).await.map_err(cannot(&format!("terminate {id:?}")))?;
                    output.print(&Ended::Terminated { transactional_id: id })
                }
            }
        })
    }
}

impl AbortArgs {
    async fn run(self, admin: &Admin) -> Result<Ended> {
        let partition = self.of.into();
        let (producer_id, producer_epoch, coordinator_epoch) =
            match self.producer_id.zip(self.producer_epoch) {
                Some((id, epoch)) => (id, epoch, self.coordinator_epoch),
                None => {
                    let mut producers = producers(admin, &partition, None).await?.into_iter();
                    let found = producers.find(|it| it.transaction_start_offset == self.start_offset).with_context(|| {
                    format!("no open transaction starts at that offset of {partition}; describe-producers lists them")
                })?;
                    (found.producer_id, found.producer_epoch, found.coordinator_epoch)
                }
            };
        // A producer that has had no marker yet has no coordinator's epoch, and any will do.
        let abort = Abort { producer_id, producer_epoch, coordinator_epoch: coordinator_epoch.unwrap_or(0).max(0) };
        admin.abort_transaction(&partition, abort).await.map_err(cannot(&format!("abort in {partition}")))?;
        Ok(Ended::Aborted { topic: partition.topic, partition: partition.index, producer_id })
    }
}

impl From<PartitionArgs> for TopicPartition {
    fn from(flags: PartitionArgs) -> TopicPartition {
        TopicPartition::new(flags.topic, flags.partition)
    }
}

async fn producers(admin: &Admin, partition: &TopicPartition, broker: Option<i32>) -> Result<Vec<ActiveProducer>> {
    let told = single(admin.describe_producers(std::slice::from_ref(partition), broker).await);
    let mut producers = told.map_err(cannot(&format!("describe the producers of {partition}")))?;
    producers.sort_by_key(|producer| producer.producer_id);
    Ok(producers)
}

fn cannot(what: &str) -> impl FnOnce(Error) -> anyhow::Error {
    move |error| anyhow!("cannot {what}: {}", java::message(&error))
}

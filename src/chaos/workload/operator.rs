//! The role that does an operator's chores.

use std::time::Duration;

use logboom_client::admin::{Election, single};
use logboom_client::{Admin, Error, Position};

use super::actor::Actor;
use crate::chaos::history::Op;

const REST: Duration = Duration::from_millis(1500);
/// Few enough that readers and followers often find their next record gone.
const MAX_KEPT_RECORDS: u64 = 10;

impl Actor {
    pub async fn prune(&self) -> Result<(), Error> {
        let admin = Admin::from(self.client.clone());
        while self.goes_on() {
            let end = self.client.list_offset(&self.target, Position::Latest).await?;
            let before = (end - self.below(MAX_KEPT_RECORDS) as i64).max(0);
            let call = self.begin(Op::DeleteRecords { partition: self.partition.clone(), before });
            let wanted = [(self.target.clone(), before)].into();
            self.client.retrying(|| async { single(admin.delete_records(&wanted).await) }).await?;
            self.end_ok(call, None);
            self.succeeded();
            // It is refused unless the preferred replica is in sync and does not lead, and promises nothing to check.
            _ = admin.elect_leaders(Election::Preferred, std::slice::from_ref(&self.target)).await;
            self.rest_up_to(REST).await;
        }
        Ok(())
    }
}

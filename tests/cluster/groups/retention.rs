use logboom_client::NewTopic;

use super::*;

/// The broker's retention is counted in minutes, so this uses the one that a version 2 commit may choose.
#[tokio::test]
async fn offsets_expire_only_once_nobody_subscribes_and_then_the_group_goes() {
    let cluster = Cluster::start(1, &[NO_DELAY, "offsets.retention.check.interval.ms=50"]).await;
    let (subscribed, other) = (cluster.create(NewTopic::new("t")).await, cluster.topic(|topic| topic).await);
    let bystander = Member::of(&cluster, "bystander").await;
    assert_eq!(bystander.commit(&subscribed, 7).await, None);
    let mut member = Member { version: 2, ..Member::of(&cluster, "").await };
    member.settle().await;
    for partition in [&subscribed, &other] {
        let reply = member.send(&member.commit_request(partition, 5).with_retention_time_ms(0)).await;
        assert_eq!(reply.topics[0].partitions[0].error_code, 0);
    }

    eventually("an offset expires", async || member.committed(&cluster, &other).await.is_none().then_some(())).await;
    assert_eq!(member.committed(&cluster, &subscribed).await, Some(5));

    assert_eq!(member.leave().await, None);
    eventually("the group goes", async || (member.describe().await.group_state == *"Dead").then_some(())).await;
    assert_eq!(member.committed(&cluster, &subscribed).await, None);
    assert_eq!(bystander.committed(&cluster, &subscribed).await, Some(7));
}

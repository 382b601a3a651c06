//! How `logboom console-consumer` ends, and what it has committed by then.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use futures::future::try_join_all;
use logboom_client::TopicPartition;
use rustix::process::{Pid, Signal, kill_process};

use crate::consumer::committed;
use crate::harness::*;
use crate::producer::{numbers, producer, send_all};

/// Each of [`numbers`], with its line end.
const LINE_BYTES: usize = 51;

async fn filled(count: usize) -> (Cluster, TopicPartition) {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await.name;
    try_join_all(send_all(&producer(&cluster, &[]), &partition.topic, &numbers(count)).await).await.unwrap();
    (cluster, partition)
}

fn console_consumer(cluster: &Cluster) -> Command {
    let mut command = logboom();
    command.args(["console-consumer", "--bootstrap-server", &cluster.addresses()[0].to_string(), "--from-beginning"]);
    command.args(["--topic", &test_name(), "--group", &test_name()]).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Its exit status and standard error.
async fn end_of(mut child: Child) -> (Option<i32>, String) {
    let status = eventually("the consumer ends", async || child.try_wait().unwrap()).await;
    (status.code(), std::io::read_to_string(child.stderr.unwrap()).unwrap())
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly_with_only_what_it_printed_committed() {
    let (cluster, partition) = filled(20_000).await;
    let mut child = console_consumer(&cluster).args(["--command-property", "max.poll.records=20000"]).spawn().unwrap();
    let mut pipe = child.stdout.take().unwrap();
    pipe.read_exact(&mut [0; 10 * LINE_BYTES]).unwrap();
    // Stopped, it cannot print more between the count and the closing.
    kill_process(Pid::from_child(&child), Signal::STOP).unwrap();
    rustix::process::waitpid(Some(Pid::from_child(&child)), rustix::process::WaitOptions::UNTRACED).unwrap();
    let printed = 10 + rustix::io::ioctl_fionread(&pipe).unwrap() as usize / LINE_BYTES;
    drop(pipe);
    kill_process(Pid::from_child(&child), Signal::CONT).unwrap();
    assert_eq!(end_of(child).await, (Some(0), String::new()));
    assert_eq!(committed(&cluster, &partition).await, Some(printed as i64));
}

#[tokio::test]
async fn a_closed_pipe_ends_it_even_with_nothing_to_print() {
    let (cluster, partition) = filled(1).await;
    let mut child = console_consumer(&cluster).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(end_of(child).await, (Some(0), String::new()));
    assert_eq!(committed(&cluster, &partition).await, Some(1));
}

#[tokio::test]
async fn a_full_disk_is_an_error_and_commits_no_record() {
    let (cluster, partition) = filled(3).await;
    let full = std::fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
    let (status, said) = end_of(console_consumer(&cluster).stdout(full).spawn().unwrap()).await;
    assert!(status == Some(1) && said.contains("cannot write to standard output"), "{said}");
    assert_eq!(committed(&cluster, &partition).await, Some(0));
}

#[tokio::test]
async fn ctrl_c_commits_and_counts() {
    let (cluster, partition) = filled(3).await;
    let mut child = console_consumer(&cluster).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 3 * LINE_BYTES]).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(end_of(child).await, (Some(130), "Processed a total of 3 messages\n".to_owned()));
    assert_eq!(committed(&cluster, &partition).await, Some(3));
}

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{FetchRequest, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::decode_request_header_from_buffer;
use tokio::io::DuplexStream;

use super::*;

impl Stream for DuplexStream {
    fn move_to_this_runtime(self: Box<Self>) -> io::Result<Box<dyn Stream>> {
        Ok(self)
    }
}

/// The broker's end of a connection, played by the test.
struct Broker(DuplexStream);

impl Broker {
    async fn request(&mut self) -> RequestHeader {
        let mut frame = vec![0; self.0.read_u32().await.unwrap() as usize];
        self.0.read_exact(&mut frame).await.unwrap();
        decode_request_header_from_buffer(&mut Bytes::from(frame)).unwrap()
    }

    /// Only for versions whose reply header is a bare correlation id.
    async fn reply(&mut self, to: &RequestHeader, version: i16, response: impl Encodable) {
        let mut frame = BytesMut::from(&to.correlation_id.to_be_bytes()[..]);
        response.encode(&mut frame, version).unwrap();
        self.0.write_u32(frame.len() as u32).await.unwrap();
        self.0.write_all(&frame).await.unwrap();
    }
}

/// Connects to an older broker, which serves ApiVersions up to version 3 and Metadata up to version 4.
async fn connect() -> (Connection, Broker) {
    let (near, far) = tokio::io::duplex(4096);
    let mut broker = Broker(far);
    let serves = |api: ApiKey, max| ApiVersion::default().with_api_key(api as i16).with_max_version(max);
    let versions =
        ApiVersionsResponse::default().with_api_keys(vec![serves(ApiKey::ApiVersions, 3), serves(ApiKey::Metadata, 4)]);
    let greet = async {
        let too_new = broker.request().await;
        broker.reply(&too_new, 0, versions.clone().with_error_code(ResponseError::UnsupportedVersion.code())).await;
        let again = broker.request().await;
        assert_eq!(again.request_api_version, 3);
        broker.reply(&again, 3, versions).await;
    };
    let address = Address::new("broker", 9092);
    let (connection, ()) = tokio::join!(Connection::over(Box::new(near), &address, "test"), greet);
    (connection.unwrap(), broker)
}

fn from_controller(id: i32) -> MetadataResponse {
    MetadataResponse::default().with_controller_id(id.into())
}

#[tokio::test]
async fn steps_down_to_what_the_broker_serves() {
    let (connection, _broker) = connect().await;
    assert_eq!(connection.versions::<MetadataRequest>().unwrap().max, 4);
    let unserved = connection.send(&FetchRequest::default()).await;
    assert!(matches!(unserved, Err(Error::Unsupported { api: ApiKey::Fetch, .. })));
}

#[tokio::test]
async fn pipelines_in_call_order_whatever_the_order_of_awaiting() {
    let (connection, mut broker) = connect().await;
    let first = connection.send(&MetadataRequest::default());
    let abandoned = connection.send(&MetadataRequest::default());
    let third = connection.send(&MetadataRequest::default());
    drop(abandoned);
    let requests = [broker.request().await, broker.request().await, broker.request().await];
    for (id, request) in (1..).zip(&requests) {
        broker.reply(request, 4, from_controller(id)).await;
    }
    assert_eq!(third.await, Ok(from_controller(3)));
    assert_eq!(first.await, Ok(from_controller(1)));
}

#[tokio::test]
async fn a_reply_out_of_turn_fails_every_request() {
    let (connection, mut broker) = connect().await;
    let replies = [connection.send(&MetadataRequest::default()), connection.send(&MetadataRequest::default())];
    let [_, second] = [broker.request().await, broker.request().await];
    broker.reply(&second, 4, from_controller(2)).await;
    for reply in replies {
        assert_eq!(reply.await.unwrap_err().to_string(), "no connection to broker:9092: it sent a reply out of turn");
    }
    assert!(connection.is_closed());
}

#[tokio::test]
async fn an_absurd_reply_size_is_refused_before_any_allocation() {
    let (connection, mut broker) = connect().await;
    let reply = connection.send(&MetadataRequest::default());
    broker.0.write_all(b"HTTP/1.1 400").await.unwrap();
    assert!(reply.await.unwrap_err().to_string().contains("is this a plaintext broker?"));
}

#[tokio::test]
async fn dropping_the_connection_closes_the_socket() {
    let (connection, mut broker) = connect().await;
    drop(connection);
    assert_eq!(broker.0.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_is_not_written_until_the_socket_has_taken_all_of_it() {
    let (connection, mut broker) = connect().await;
    let more_than_fits = vec!["topic".to_owned(); 1000];
    let mut written = std::pin::pin!(connection.send_unanswered(&crate::Topics::Creating(&more_than_fits).request()));
    assert!(tokio::time::timeout(std::time::Duration::from_secs(1), &mut written).await.is_err());
    broker.request().await;
    assert_eq!(written.await, Ok(()));
}

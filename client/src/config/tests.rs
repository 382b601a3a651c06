use super::*;

fn refusal(name: &str, value: &str) -> String {
    ClientConfig::default().set(name, value).unwrap_err().to_string()
}

#[test]
fn takes_values_as_java_writes_them() {
    let mut config = ClientConfig::default();
    config.set("bootstrap.servers", "PLAINTEXT://a:1, b:2,").unwrap();
    config.set(" send.buffer.bytes ", " -1 ").unwrap();
    config.set("retry.backoff.ms", "7").unwrap();
    assert_eq!(config.bootstrap_servers, [Address::new("a", 1), Address::new("b", 2)]);
    assert_eq!((config.send_buffer_bytes, config.retry_backoff.first), (None, Duration::from_millis(7)));
}

#[test]
fn a_misspelt_setting_names_the_nearest_real_one() {
    assert_eq!(
        refusal("bootstrap.server", ""),
        r#""bootstrap.server" is not a setting; did you mean bootstrap.servers?"#
    );
    assert_eq!(refusal("CLIENT_ID", ""), r#""CLIENT_ID" is not a setting; did you mean client.id?"#);
    assert_eq!(refusal("colour", ""), r#""colour" is not a setting"#);
}

#[test]
fn a_bad_value_is_refused_with_its_cause() {
    assert!(refusal("request.timeout.ms", "30s").contains(r#"cannot be "30s": it must be a whole number from 0"#));
    assert!(refusal("bootstrap.servers", "kafka").contains("write host:port"));
    assert!(refusal("bootstrap.servers", " ").contains("at least one broker"));
}

#[test]
fn javas_other_settings_are_ignored_unless_they_ask_for_protection() {
    let mut config = ClientConfig::default();
    for (name, value) in [("group.id", "g"), ("ssl.protocol", "TLSv1.3"), ("security.protocol", "plaintext")] {
        config.set(name, value).unwrap();
    }
    assert_eq!(config, ClientConfig::default());
    assert!(refusal("security.protocol", "SASL_SSL").contains("neither TLS nor SASL"));
}

#[test]
fn back_off_doubles_up_to_its_limit() {
    let backoff = ClientConfig::default().reconnect_backoff;
    assert_eq!(
        [1, 2, 3, 6, u32::MAX].map(|failures| backoff.after(failures, 0.5).as_millis()),
        [50, 100, 200, 1000, 1000]
    );
    assert_eq!([0.0, 1.0].map(|chance| backoff.after(1, chance).as_millis()), [40, 60]);
}

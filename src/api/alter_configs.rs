//! AlterConfigs, which replaces all of a resource's configs.

use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::Context;
use super::alteration::{Alteration, Operation, alter_all};
use super::failure::Failure;

pub async fn handle(context: &Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let alterations = request.resources.iter().map(|asked| Alteration {
        resource: (asked.resource_type, &asked.resource_name),
        replaces: true,
        changes: asked.configs.iter().map(|config| (&config.name, Operation::Set, config.value.as_ref())).collect(),
    });
    let outcomes = alter_all(&context.broker, alterations.collect(), request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(asked, outcome)| {
        let (code, message) = Failure::fields(&outcome);
        let response = AlterConfigsResourceResponse::default().with_error_code(code).with_error_message(message);
        response.with_resource_type(asked.resource_type).with_resource_name(asked.resource_name)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

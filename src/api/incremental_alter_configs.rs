//! IncrementalAlterConfigs, which changes only the configs that it names.

use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::Context;
use super::alteration::{Alteration, Operation, alter_all};
use super::failure::Failure;

pub async fn handle(context: &Context, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let operation = |number| match number {
        0 => Operation::Set,
        1 => Operation::Delete,
        2 => Operation::Append,
        3 => Operation::Subtract,
        _ => Operation::Unknown,
    };
    let alterations = request.resources.iter().map(|asked| Alteration {
        resource: (asked.resource_type, &asked.resource_name),
        replaces: false,
        changes: asked.configs.iter().map(|c| (&c.name, operation(c.config_operation), c.value.as_ref())).collect(),
    });
    let outcomes = alter_all(&context.broker, alterations.collect(), request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes).map(|(asked, outcome)| {
        let (code, message) = Failure::fields(&outcome);
        let response = AlterConfigsResourceResponse::default().with_error_code(code).with_error_message(message);
        response.with_resource_type(asked.resource_type).with_resource_name(asked.resource_name)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

//! The standard gRPC health service.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use crate::proto::health::health_check_response::ServingStatus;
use crate::proto::health::health_server::{self, HealthServer};
use crate::proto::health::{HealthCheckRequest, HealthCheckResponse};
use crate::proto::party_server;

/// The start of the path of each of its methods.
pub(crate) const PATH: &str = "/grpc.health.v1.Health/";

/// Reports whether a party takes new runs.
pub(crate) struct Health(watch::Receiver<bool>);

pub(crate) fn service(is_serving: watch::Receiver<bool>) -> HealthServer<Health> {
    HealthServer::new(Health(is_serving)).max_decoding_message_size(1024)
}

fn is_known(request: &Request<HealthCheckRequest>) -> bool {
    ["", party_server::SERVICE_NAME].contains(&request.get_ref().service.as_str())
}

fn response(is_serving: bool) -> HealthCheckResponse {
    let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
    HealthCheckResponse { status: status.into() }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        let answer = is_known(&request).then(|| Response::new(response(*self.0.borrow())));
        answer.ok_or_else(|| Status::not_found("there is no such service"))
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        use futures_util::stream::{iter, pending, unfold};
        if !is_known(&request) {
            let unknown = HealthCheckResponse { status: ServingStatus::ServiceUnknown.into() };
            return Ok(Response::new(iter([Ok(unknown)]).chain(pending()).boxed()));
        }
        let mut changes = self.0.clone();
        changes.mark_changed();
        let next = |mut changes: watch::Receiver<bool>| async move {
            changes.changed().await.ok()?;
            let status = response(*changes.borrow_and_update());
            Some((Ok(status), changes))
        };
        Ok(Response::new(unfold(changes, next).boxed()))
    }
}

//! A set of routes with their OpenAPI description. Making that takes longer than the rest of a start, so it is made on request.

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodRouter, get, on};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ComponentsBuilder, Info, OpenApiBuilder};
use utoipa_axum::PathItemExt;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use super::{ApiResult, App, Problem, blocking};

type Describe = fn() -> UtoipaMethodRouter<App>;

#[derive(Default)]
pub struct Routes {
    router: Router<App>,
    descriptions: Vec<Describe>,
}

/// The routes of some handlers, each of which has `#[utoipa::path]`.
macro_rules! routes {
    ($($handler:ident),+ $(,)?) => {
        pastey::paste! {
            $crate::server::Routes::default()
                $(.described::<[<__path_ $handler>], _>($handler, || utoipa_axum::routes!($handler)))+
        }
    };
}
pub(super) use routes;

impl Routes {
    /// `P` is the type that `#[utoipa::path]` has made for `handler`.
    pub fn described<P: utoipa::Path, T: 'static>(
        mut self,
        handler: impl Handler<T, App>,
        describe: Describe,
    ) -> Self {
        self.descriptions.push(describe);
        for method in P::methods() {
            self = self.route(&P::path(), on(method.to_method_filter(), handler.clone()));
        }
        self
    }

    /// Adds a route that the description leaves out.
    pub fn route(self, path: &str, methods: MethodRouter<App>) -> Self {
        Self { router: self.router.route(path, methods), ..self }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.descriptions.extend(other.descriptions);
        Self { router: self.router.merge(other.router), ..self }
    }

    /// Adds `/openapi.json`, and the answers to requests that fit no route.
    pub fn into_router(self) -> Router<App> {
        let Self { router, descriptions } = self;
        let describe = async || -> ApiResult<_> {
            let json = blocking(move || openapi_json(&descriptions)).await??;
            Ok(([("content-type", "application/json")], json))
        };
        router
            .route("/openapi.json", get(describe))
            .fallback(async || Problem::no_route())
            .method_not_allowed_fallback(async || Problem::wrong_method())
    }
}

fn openapi_json(descriptions: &[Describe]) -> anyhow::Result<String> {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let frame = OpenApiBuilder::new()
        .info(Info::new("relume", env!("CARGO_PKG_VERSION")))
        .components(Some(ComponentsBuilder::new().security_scheme("bearer", bearer).build()))
        .security(Some([SecurityRequirement::new("bearer", [""; 0])]));
    let mut all = OpenApiRouter::with_openapi(frame.build());
    for describe in descriptions {
        all = all.routes(describe());
    }
    Ok(all.into_openapi().to_json()?)
}

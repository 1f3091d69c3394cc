//! A server's life: load, serve, stop.

use std::sync::Arc;
use std::time::Instant;

use anyhow::anyhow;
use plaudit_wal::Error;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::engine::Engine;
use crate::machine::cores;
use crate::net::Service;
use crate::rules::Rules;
use crate::settings::Settings;
use crate::state::Parallelism;
use crate::store::Store;

/// Serves `store` until `stop`, or until the store fails.
pub async fn run(
    settings: Settings,
    rules: Arc<Rules>,
    store: Store,
    listener: TcpListener,
    http: Option<TcpListener>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let (address, started) = (listener.local_addr()?, Instant::now());
    let (parallelism, options) = (Parallelism::new(settings.shards, cores())?, settings.engine);
    let service = Arc::new(Service::new(settings, rules.clone())?);
    let stop = stop.child_token();
    let _stop_on_error = stop.drop_guard_ref();
    if let Some(listener) = http {
        tracing::info!(http = %listener.local_addr()?, "serving the console and metrics");
        tokio::spawn(crate::http::serve(service.clone(), listener, stop.clone()));
    }
    let serving = tokio::spawn(service.clone().serve(listener, stop.clone()));

    let loading = tokio::task::spawn_blocking(move || {
        store.recover(&parallelism).map(|found| (store, found))
    });
    // Recovery may be killed at any point, so a stop need not wait for it.
    let Some(loaded) = stop.run_until_cancelled(loading).await else { return Ok(()) };
    let (mut store, recovered) = loaded?.map_err(|error| match error {
        Error::Damaged { .. } | Error::Missing { .. } => {
            anyhow!("{error}. `plaudit wal repair` says what can be kept")
        }
        _ => error.into(),
    })?;
    let (entries, millis) = (
        recovered.log.last().index - recovered.snapshot_index,
        started.elapsed().as_millis() as u64,
    );
    tracing::info!(snapshot = recovered.snapshot_index, entries, millis, "data loaded");
    if let Some(root) = &service.settings.history_archive {
        store.open_archive(root, recovered.log.identity())?;
    }
    let (engine, workers) = Engine::start(store, recovered, options, service.quota.clone());
    service.open(engine.clone());
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move { rules.run(&engine).await }));
    tracing::info!(%address, shards = service.settings.shards.get(), max_memory = service.quota.limit, max_connections = service.settings.max_connections, "ready");

    if stop.run_until_cancelled(workers.failed()).await.is_some() {
        serving.abort();
    }
    // It ends in an error only if it was aborted.
    let _ = serving.await;
    workers.stop().await?;
    tracing::info!("stopped");
    Ok(())
}

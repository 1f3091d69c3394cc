//! `plaudit bench`: a closed-loop load generator. It can also drive Redis in the layouts that
//! teams build likes from, so that both sides are measured by the same code.

mod bundled;
mod layout;
mod text;
mod workload;

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;

use super::remote::Remote;
use layout::Layout;
use workload::{Shape, Workload};

#[derive(Clone, Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    shape: Shape,
    /// Requests in all
    #[arg(long, default_value_t = 1_000_000)]
    requests: usize,
    /// Connections that share the requests
    #[arg(long, default_value = "16")]
    connections: NonZeroUsize,
    /// Requests that a connection sends before it waits for their replies
    #[arg(long, default_value = "128")]
    depth: NonZeroUsize,
    /// Hold the load to this many requests a second
    #[arg(long)]
    rate: Option<NonZeroUsize>,
    /// How to talk to the server
    #[arg(long, value_enum, default_value_t = Protocol::Resp)]
    protocol: Protocol,
    /// The commands to send; all but `plaudit` are for Redis
    #[arg(long, value_enum, default_value_t = Layout::Plaudit)]
    layout: Layout,
    /// For Redis: end each batch with WAITAOF, until it and so many replicas have synced
    #[arg(long, value_name = "REPLICAS")]
    wait_aof: Option<u8>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Protocol {
    Resp,
    /// The binary protocol, through the bundled client
    Binary,
}

/// One connection's way to send requests and wait for all their replies.
trait Driver: Sized + Send + 'static {
    async fn connect(arguments: &Arguments) -> anyhow::Result<Self>;
    fn round(
        &mut self,
        workload: &mut Workload,
        requests: usize,
    ) -> impl Future<Output = anyhow::Result<Duration>> + Send;
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let runtime = super::runtime(1)?;
    let (elapsed, latencies) = match arguments.protocol {
        Protocol::Resp => runtime.block_on(measure::<text::Connection>(&arguments))?,
        Protocol::Binary => {
            ensure!(arguments.layout == Layout::Plaudit, "only Plaudit speaks the binary protocol");
            runtime.block_on(measure::<bundled::Connection>(&arguments))?
        }
    };
    let (requests, seconds) = (arguments.requests, elapsed.as_secs_f64());
    let rate = requests as f64 / seconds;
    let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|q| latencies.value_at_quantile(q));
    let report = if arguments.json {
        serde_json::json!({
            "requests": requests, "seconds": seconds, "per_second": rate,
            "p50_us": p50, "p99_us": p99, "p999_us": p999, "max_us": max,
        })
        .to_string()
    } else {
        format!(
            "{requests} requests in {seconds:.2} s: {rate:.0} a second\n\
             round trip: p50 {p50} us, p99 {p99} us, p99.9 {p999} us, max {max} us"
        )
    };
    Ok(writeln!(std::io::stdout(), "{report}")?)
}

async fn measure<D: Driver>(arguments: &Arguments) -> anyhow::Result<(Duration, Histogram<u64>)> {
    let (connections, depth) = (arguments.connections.get(), arguments.depth.get());
    let drivers = try_join_all((0..connections).map(|_| D::connect(arguments))).await?;
    let started = Instant::now();
    let tasks = drivers.into_iter().enumerate().map(|(number, mut driver)| {
        let mut workload = Workload::new(&arguments.shape, number, connections, arguments.requests);
        let share = (arguments.requests + connections - 1 - number) / connections;
        let rate = arguments.rate;
        tokio::spawn(async move {
            let mut latencies = Histogram::<u64>::new(2)?;
            for sent in (0..share).step_by(depth) {
                if let Some(rate) = rate {
                    let due = (sent * connections + number * depth) as f64 / rate.get() as f64;
                    tokio::time::sleep_until((started + Duration::from_secs_f64(due)).into()).await;
                }
                let round_trip = driver.round(&mut workload, depth.min(share - sent)).await?;
                latencies.record(round_trip.as_micros() as u64)?;
            }
            anyhow::Ok(latencies)
        })
    });
    let mut all = Histogram::new(2)?;
    for latencies in try_join_all(tasks).await? {
        all.add(latencies?)?;
    }
    Ok((started.elapsed(), all))
}

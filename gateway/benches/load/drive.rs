//! Sending requests that were signed beforehand, and measuring what that cost.

use std::{
    cell::Cell,
    fs,
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hdrhistogram::Histogram;
use rctp_client::Call;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// A request's bytes.
pub(crate) fn wire(call: &Call<'_>) -> Vec<u8> {
    let request = call.sign().unwrap();
    let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default();
    let mut head = format!(
        "{} {} HTTP/1.1\r\nhost: localhost\r\n",
        request.method(),
        &request.url()[url::Position::BeforePath..]
    );
    for (name, value) in request.headers() {
        head += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    if !body.is_empty() {
        head += &format!("content-length: {}\r\n", body.len());
    }
    [head.as_bytes(), b"\r\n", body].concat()
}

#[derive(Clone, Default)]
pub(crate) struct Reply {
    pub(crate) head: String,
    pub(crate) body: Vec<u8>,
    pub(crate) took: Duration,
    /// When it came, counted from the first request.
    pub(crate) at: Duration,
}

impl Reply {
    pub(crate) fn status(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or_default()
    }

    pub(crate) fn header(&self, wanted: &str) -> Option<&str> {
        self.head.split("\r\n").find_map(|line| {
            let (name, value) = line.split_at_checked(wanted.len())?;
            value.strip_prefix(": ").filter(|_| name.eq_ignore_ascii_case(wanted))
        })
    }
}

pub(crate) async fn connect(address: SocketAddr, count: usize) -> Vec<TcpStream> {
    let mut sockets = Vec::new();
    for _ in 0..count {
        sockets.push(TcpStream::connect(address).await.unwrap());
        sockets.last().unwrap().set_nodelay(true).unwrap();
    }
    sockets
}

/// Each connection sends its next request when its last is answered. With `per_second`, request N is
/// due at a fixed time and is timed from then, so a stall counts against all that it held up.
pub(crate) async fn drive(
    sockets: &mut [TcpStream],
    requests: &[Vec<u8>],
    per_second: Option<f64>,
) -> Vec<Reply> {
    let (next, started) = (&Cell::new(0), Instant::now());
    let work = async |socket: &mut TcpStream| {
        let (mut replies, mut buffer) = (Vec::new(), Vec::with_capacity(4096));
        while let (number, Some(request)) = (next.get(), requests.get(next.replace(next.get() + 1))) {
            let due = per_second.map(|rate| started + Duration::from_secs_f64(number as f64 / rate));
            if let Some(due) = due {
                tokio::time::sleep_until(due.into()).await;
            }
            let sent = due.unwrap_or_else(Instant::now);
            socket.write_all(request).await.unwrap();
            let reply = read(socket, &mut buffer).await;
            replies.push((number, Reply { took: sent.elapsed(), at: started.elapsed(), ..reply }));
        }
        replies
    };
    let running: FuturesUnordered<_> = sockets.iter_mut().map(work).collect();
    let mut replies = vec![Reply::default(); requests.len()];
    for (number, reply) in tokio::task::unconstrained(running.concat()).await {
        replies[number] = reply;
    }
    replies
}

async fn read(socket: &mut TcpStream, buffer: &mut Vec<u8>) -> Reply {
    buffer.clear();
    let mut more = async |buffer: &mut Vec<u8>| {
        assert!(socket.read_buf(buffer).await.unwrap() > 0, "the connection closed")
    };
    let end = loop {
        more(buffer).await;
        if let Some(at) = memchr::memmem::find(buffer, b"\r\n\r\n") {
            break at + 4;
        }
    };
    let reply = Reply { head: str::from_utf8(&buffer[..end]).unwrap().to_owned(), ..Reply::default() };
    let length: usize = reply.header("content-length").unwrap().parse().unwrap();
    while buffer.len() < end + length {
        more(buffer).await;
    }
    Reply { body: buffer[end..].to_vec(), ..reply }
}

/// One round's figures.
#[derive(Clone, Copy, Default)]
pub(crate) struct Figures {
    pub(crate) per_second: f64,
    pub(crate) p50_ms: f64,
    pub(crate) p99_ms: f64,
    /// Microseconds of CPU for a call: of the whole machine, and of the process under test.
    pub(crate) machine_us: f64,
    pub(crate) own_us: f64,
    pub(crate) peak_mb: f64,
}

pub(crate) struct Meter {
    pid: Option<u32>,
    started: Instant,
    ticks: [f64; 2],
}

impl Meter {
    pub(crate) fn start(pid: Option<u32>) -> Self {
        Self { pid, ticks: ticks(pid), started: Instant::now() }
    }

    /// `calls` are those that count. `latencies` may be a sample of them.
    pub(crate) fn stop(self, calls: usize, latencies: impl Iterator<Item = Duration>) -> Figures {
        let (seconds, now) = (self.started.elapsed().as_secs_f64(), ticks(self.pid));
        let mut histogram = Histogram::<u64>::new(3).unwrap();
        latencies.for_each(|took| histogram.record(took.as_micros() as u64).unwrap());
        let [p50_ms, p99_ms] =
            [0.5, 0.99].map(|quantile| histogram.value_at_quantile(quantile) as f64 / 1000.0);
        let [machine_us, own_us] =
            [0, 1].map(|which| (now[which] - self.ticks[which]) * 10_000.0 / calls as f64);
        let peak_mb = self.pid.map_or(0.0, |pid| memory_mb(pid, "VmHWM:"));
        Figures { per_second: calls as f64 / seconds, p50_ms, p99_ms, machine_us, own_us, peak_mb }
    }
}

/// Hundredths of a second that the machine and the process have been busy.
fn ticks(pid: Option<u32>) -> [f64; 2] {
    let sum = |path: &str, columns: &[usize]| {
        let text = fs::read_to_string(path).unwrap();
        columns
            .iter()
            .map(|column| text.split_whitespace().nth(*column).unwrap().parse::<f64>().unwrap())
            .sum()
    };
    [sum("/proc/stat", &[1, 2, 3, 6, 7]), pid.map_or(0.0, |pid| sum(&format!("/proc/{pid}/stat"), &[13, 14]))]
}

pub(crate) fn memory_mb(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    // A process that has just ended has no such field.
    let kilobytes = status.split_whitespace().skip_while(|word| *word != field).nth(1);
    kilobytes.map_or(0.0, |kilobytes| kilobytes.parse::<f64>().unwrap() / 1024.0)
}

/// Prints each figure's median, and gives them.
pub(crate) fn report(name: &str, rounds: &[Figures]) -> Figures {
    let median = |of: fn(&Figures) -> f64| {
        let mut values: Vec<_> = rounds.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let all = Figures {
        per_second: median(|round| round.per_second),
        p50_ms: median(|round| round.p50_ms),
        p99_ms: median(|round| round.p99_ms),
        machine_us: median(|round| round.machine_us),
        own_us: median(|round| round.own_us),
        peak_mb: rounds.iter().map(|round| round.peak_mb).fold(0.0, f64::max),
    };
    let own =
        if all.peak_mb > 0.0 { format!("{:>8.0}{:>9.0}", all.own_us, all.peak_mb) } else { " ".repeat(17) };
    let each: Vec<_> = rounds.iter().map(|round| format!("{:.0}", round.per_second)).collect();
    println!(
        "{name:<44}{:>9.0}{:>9.2}{:>9.2}{:>9.0}{own}   {}",
        all.per_second,
        all.p50_ms,
        all.p99_ms,
        all.machine_us,
        each.join(" ")
    );
    all
}

pub(crate) fn heading(title: &str) {
    println!(
        "\n{title:<44}{:>9}{:>9}{:>9}{:>9}{:>8}{:>9}   rounds",
        "calls/s", "p50 ms", "p99 ms", "CPU µs", "own µs", "peak MB"
    );
}

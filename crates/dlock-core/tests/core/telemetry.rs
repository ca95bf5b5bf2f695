//! What a client logs and counts.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use dlock_core::memory::Memory;
use tokio::time::sleep;

use crate::network::{Fate, Network, T};

/// Takes a lock, cuts its client off, and waits until the loss has been noted.
async fn lose_a_lock() {
    let network = Network::to(&Memory::new());
    let _guard = network.client().await.mutex("a\x1b[2J").lock().await.unwrap();
    network.set(|| Fate::REFUSED);
    sleep(T * 2).await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_a_grant_a_failed_renewal_and_a_loss_are_logged() {
    use tracing_subscriber::fmt::format::FmtSpan;
    let (log, level) = (Log::default(), tracing::Level::DEBUG);
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(level).with_span_events(FmtSpan::NEW);
    // With a single subscriber, tracing lets whichever thread first meets an event decide for all
    // whether it is of interest, and other tests' threads have none.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::default());
    let subscriber = subscriber.with_writer(move || writer.clone()).finish();
    let _default = tracing::subscriber::set_default(subscriber);
    lose_a_lock().await;
    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    for event in ["dlock.wait", "lock granted", "renewal failed", "lock lost"] {
        assert!(text.contains(event), "no {event} in {text}");
    }
    assert!(!text.contains('\x1b'));
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn metrics_count_a_lost_lock_without_its_name() {
    use std::collections::BTreeMap;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};

    #[derive(Default)]
    struct Values(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

    impl Values {
        fn cell(&self, key: &Key) -> Arc<AtomicU64> {
            let labels = key.labels().map(|label| format!(" {}", label.value()));
            let name = labels.fold(key.name().to_owned(), |name, label| name + &label);
            self.0.lock().unwrap().entry(name).or_default().clone()
        }
    }

    impl metrics::Recorder for Values {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
            Counter::from_arc(self.cell(key))
        }
        fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::from_arc(self.cell(key))
        }
        fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
            self.cell(key).fetch_add(1, Relaxed);
            Histogram::noop()
        }
    }

    let values = Values::default();
    let _default = metrics::set_default_local_recorder(&values);
    lose_a_lock().await;
    let values = values.0.lock().unwrap();
    let seen: Vec<_> = values.iter().map(|(name, cell)| (&**name, cell.load(Relaxed))).collect();
    let expected = [
        ("dlock_grants_total", 1),
        ("dlock_held", 0),
        ("dlock_hold_seconds", 1),
        ("dlock_lost_total expired", 1),
        ("dlock_wait_seconds", 1),
        ("dlock_waiting", 0),
    ];
    assert_eq!(seen, expected);
}

//! What a run does to networks, processes and servers. Each call undoes its fault before it returns.

use anyhow::Result;
use tokio::time::sleep;

use super::crew::{CLIENTS, Crew};
use super::history::now;
use super::schedule::Step;
use super::store::Caught;
use crate::failover::{Front, Outage};
use crate::harness::SHORT;
use crate::proxy::Direction;

#[derive(Clone, Copy, Debug)]
pub(super) enum Network {
    Reset,
    Refuse,
    Silence(Direction),
    DropReply,
    DeliverLate,
    Delay,
}

impl Network {
    pub(super) const ALL: [Self; 8] = [
        Self::Reset,
        Self::Refuse,
        Self::Silence(Direction::Requests),
        Self::Silence(Direction::Replies),
        Self::Silence(Direction::Both),
        Self::DropReply,
        Self::DeliverLate,
        Self::Delay,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Reset => "reset client",
            Self::Refuse => "refuse client",
            Self::Silence(_) => "silence client",
            Self::DropReply => "drop reply to client",
            Self::DeliverLate => "deliver late from client",
            Self::Delay => "delay client",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Process {
    Pause,
    Kill,
}

/// The holder that an aimed step strikes, if one comes along, and the client to strike.
async fn aim<K>(crew: &Crew<'_>, step: &Step<K>) -> (Option<Caught>, usize) {
    let caught = if step.aimed { crew.store.catch(SHORT).await } else { None };
    let client = caught.as_ref().map_or(step.target % CLIENTS, |caught| caught.hold.client);
    (caught, client)
}

pub(super) async fn network(crew: &Crew<'_>, step: Step<Network>) -> Result<()> {
    let (caught, client) = aim(crew, &step).await;
    let (proxy, from) = (&crew.proxies[client], now());
    match step.kind {
        Network::Reset => proxy.reset(),
        Network::Refuse => proxy.refuse(),
        Network::Silence(direction) => proxy.silence(direction),
        Network::DropReply => proxy.drop_reply(),
        Network::DeliverLate => proxy.detain_request(),
        Network::Delay => proxy.delay(step.length / 16),
    }
    // These last. The others take the next message, which may as well be the release.
    if let (Network::Refuse | Network::Silence(_) | Network::Delay, Some(caught)) =
        (step.kind, caught)
    {
        caught.go_on(step.length);
    }
    sleep(step.length).await;
    proxy.heal();
    proxy.delay(std::time::Duration::ZERO);
    proxy.deliver_late().await;
    crew.store.state().history.fault(step.kind.name(), client, from);
    Ok(())
}

pub(super) async fn process(crew: &Crew<'_>, step: Step<Process>) -> Result<()> {
    let (caught, client) = aim(crew, &step).await;
    let from = now();
    // One client lives through the whole run, to show what only builds up with time.
    let kind = if step.kind == Process::Kill && client != 0 {
        crew.replace(client).await?;
        "kill client"
    } else {
        crew.with_worker(client, |worker| worker.pause())?;
        drop(caught);
        sleep(step.length).await;
        crew.with_worker(client, |worker| worker.resume())?;
        "pause client"
    };
    crew.store.state().history.fault(kind, client, from);
    Ok(())
}

/// One member at a time, which every set-up promises to survive.
pub(super) async fn server(crew: &Crew<'_>, front: &Front<'_>, step: Step<Outage>) -> Result<()> {
    let servers = front.servers;
    let leader = servers.setup().replicated().then_some(servers.leader().await?);
    let member = leader.filter(|_| step.at_leader).unwrap_or(step.target % servers.members());
    if let (Some(caught), _) = aim(crew, &step).await {
        caught.go_on(step.length + SHORT);
    }
    let from = now();
    step.kind.begin(servers, member).await?;
    if leader == Some(member) && step.replaces {
        let new = front.fail_over().await?;
        crew.store.state().history.fault("fail over to member", new, from);
    }
    sleep(step.length).await;
    step.kind.end(servers, member).await?;
    crew.store.state().history.fault(step.kind.name(), member, from);
    Ok(())
}

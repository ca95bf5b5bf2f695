//! Sentinel: one node, which a majority of the Sentinels names.

use std::collections::HashMap;
use std::sync::Arc;

use dlock_core::Result;
use dlock_core::backend::Host;
use tokio::sync::Mutex;

use crate::connection::Context;
use crate::error;
use crate::format::{Outcome, Step};
use crate::node::Node;
use crate::witness::{Proof, Testimony, Witness, agree};

pub(crate) struct Sentinel {
    context: Arc<Context>,
    service: Arc<str>,
    sentinels: Vec<Arc<Witness>>,
    primary: Mutex<Option<(Host, Arc<Node>, Proof)>>,
}

impl Sentinel {
    pub(crate) fn new(context: &Arc<Context>, hosts: &[Host], service: &str) -> Self {
        let login = &context.options.sentinel_login;
        let witness = |host: &Host| {
            Witness::new(
                context,
                host.clone(),
                context.info_for(host).set_redis_settings(login.clone()),
            )
        };
        let sentinels = hosts.iter().map(witness).collect();
        Self {
            context: context.clone(),
            service: service.into(),
            sentinels,
            primary: Mutex::default(),
        }
    }

    pub(crate) async fn run(&self, steps: &[Step]) -> Result<Outcome> {
        let (node, named) = self.primary().await?;
        Ok(Outcome { proof: Some(named.asked), ..node.run(steps, 0).await? })
    }

    /// The primary, and when the Sentinels last named it.
    pub(crate) async fn primary(&self) -> Result<(Arc<Node>, Proof)> {
        let mut primary = self.primary.lock().await;
        if let Some((_, node, named)) = &*primary
            && named.is_fresh()
        {
            return Ok((node.clone(), *named));
        }
        let questions =
            self.sentinels.iter().map(|sentinel| ask(sentinel.clone(), self.service.clone()));
        let (Testimony { detail: host, .. }, named) =
            agree(&self.context, "Sentinels", questions).await?;
        let node = match primary.take() {
            Some((same, node, _)) if same == host => node,
            replaced => {
                replaced.inspect(|(_, node, _)| node.retire());
                Node::new(&self.context, self.context.info_for(&host))
            }
        };
        *primary = Some((host, node.clone(), named));
        Ok((node, named))
    }

    pub(crate) async fn close(&self) {
        self.sentinels.iter().for_each(|sentinel| sentinel.close());
        self.primary.lock().await.take();
    }
}

async fn ask(sentinel: Arc<Witness>, service: Arc<str>) -> Result<Testimony<Host>> {
    let mut question = redis::pipe();
    // The first has the number of Sentinels, but names a new primary later than the second.
    question.cmd("SENTINEL").arg("MASTER").arg(&*service);
    question.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&*service);
    let (state, (name, port)): (HashMap<String, String>, (String, u16)) =
        sentinel.ask(&question).await?;
    let others = state.get("num-other-sentinels").and_then(|count| count.parse::<usize>().ok());
    let witnesses = 1 + others.ok_or_else(|| error::malformed(&sentinel.host))?;
    let host = Host { name: name.to_ascii_lowercase(), port };
    Ok(Testimony { primaries: vec![host.clone()], witnesses, detail: host })
}

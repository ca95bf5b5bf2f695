//! A member in a container.
//!
//! The container's first process only waits for this process to end, and the server is executed beside
//! it. So a member keeps its address and its routes across restarts, and nothing outlives a SIGKILL.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use rustix::process::{getgid, getuid};
use testcontainers::bollard::Docker;
use testcontainers::bollard::container::LogOutput;
use testcontainers::bollard::exec::{StartExecOptions, StartExecResults};
use testcontainers::bollard::models::{ExecConfig, HostConfig, PortBinding};
use testcontainers::bollard::query_parameters::{
    InspectImageOptions, ListContainersOptionsBuilder,
};
use testcontainers::core::client::docker_client_instance;
use testcontainers::core::{AccessMode, Mount};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};
use tokio::time::timeout;

use super::host::{Host, Signal};
use super::node::Node;
use super::probe::{PATIENCE, eventually};
use super::recipe::Recipe;
use super::workdir::{WorkDir, is_dead};

/// Made by `scripts/install`.
const IMAGE: &str = "dlock-servers:latest";
/// The label that holds the id of the process that started a container.
const OWNER: &str = "dlock.owner";

#[derive(Debug)]
pub(super) struct Container {
    docker: Docker,
    id: String,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    container: Option<ContainerAsync<GenericImage>>,
    /// The id of the exec that is the server.
    server: Option<String>,
}

/// Finds out whether containers can be used, and sweeps up after processes that were killed.
pub(super) async fn check(image: Option<&str>) -> Result<()> {
    let docker = docker_client_instance().await.context("no Docker engine answers")?;
    // A running container ends by itself. One that was created and never started does not.
    let filters = HashMap::from([("label", vec![OWNER]), ("status", vec!["created"])]);
    let options = ListContainersOptionsBuilder::new().all(true).filters(&filters).build();
    for container in
        docker.list_containers(Some(options)).await.context("no Docker engine answers")?
    {
        if let (Some(id), Some(labels)) = (container.id, container.labels)
            && is_dead(&labels[OWNER])
        {
            // Another suite may be sweeping too.
            let _ = docker.remove_container(&id, None).await;
        }
    }
    if image.is_none() {
        let missing = || format!("the image {IMAGE} is missing; `scripts/install` makes it");
        docker.inspect_image(IMAGE, None::<InspectImageOptions>).await.with_context(missing)?;
    }
    Ok(())
}

impl Container {
    pub(super) async fn start(
        recipe: &dyn Recipe,
        prefix: Option<String>,
        dir: &WorkDir,
        node: &mut Node,
    ) -> Result<Container> {
        let image = recipe.image().unwrap_or(IMAGE);
        let (name, tag) =
            image.rsplit_once(':').with_context(|| format!("the image {image} has no tag"))?;
        // Only members that can be isolated need an address of their own. The others save the
        // engine's port forwarding, which costs time and accepts connections for a dead server.
        let bridged = recipe.replicated();
        let port = node.port;
        let mut request = GenericImage::new(name, tag)
            .with_entrypoint("flock")
            .with_cmd(["-s", &dir.lock_file(), "true"])
            .with_label(OWNER, std::process::id().to_string())
            .with_user(format!("{}:{}", getuid().as_raw(), getgid().as_raw()))
            .with_mount(Mount::bind_mount(dir.path(), dir.path()))
            .with_working_dir(&node.dir)
            .with_network(if bridged { "bridge" } else { "host" })
            .with_startup_timeout(PATIENCE)
            .with_host_config_modifier(move |config| {
                config.auto_remove = Some(true);
                config.publish_all_ports = Some(false);
                if bridged {
                    bridge(config, port);
                }
            });
        if bridged {
            request = request.with_mapped_port(port, port.into());
        }
        if let Some(prefix) = prefix {
            request = request
                .with_env_var("PATH", format!("{prefix}/bin:/usr/sbin:/usr/bin"))
                .with_mount(
                    Mount::bind_mount(&prefix, &prefix).with_access_mode(AccessMode::ReadOnly),
                );
        }
        let container = request.start().await?;
        if bridged {
            node.listen = Ipv4Addr::UNSPECIFIED.into();
            node.ip = container.get_bridge_ip_address().await?;
        }
        Ok(Container {
            docker: docker_client_instance().await?,
            id: container.id().into(),
            state: Mutex::new(State { container: Some(container), server: None }),
        })
    }

    async fn create_exec(&self, argv: Vec<String>, user: Option<&str>) -> Result<String> {
        let config = ExecConfig {
            cmd: Some(argv),
            user: user.map(Into::into),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        Ok(self.docker.create_exec(&self.id, config).await?.id)
    }

    async fn run(&self, argv: Vec<String>, user: Option<&str>) -> Result<String> {
        let exec = self.create_exec(argv, user).await?;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        if let StartExecResults::Attached { mut output, .. } =
            self.docker.start_exec(&exec, None).await?
        {
            while let Some(chunk) = timeout(PATIENCE, output.try_next()).await?? {
                match chunk {
                    LogOutput::StdErr { message } => stderr.extend(message),
                    other => stdout.extend(other.into_bytes()),
                }
            }
        }
        let status = self.wait(&exec).await?;
        let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(status == 0, "exit status {status}: {stdout}{stderr}");
        Ok(stdout.into_owned())
    }

    async fn exit_status(&self, exec: &str) -> Result<Option<i64>> {
        Ok(self.docker.inspect_exec(exec).await?.exit_code)
    }

    async fn wait(&self, exec: &str) -> Result<i64> {
        eventually("a program to exit", || async {
            self.exit_status(exec).await?.context("it still runs")
        })
        .await
    }

    async fn send(&self, signal: &str) -> Result<()> {
        self.run(shell(r#"read -r pid <server.pid && kill -s "$1" "$pid""#, [signal]), None)
            .await
            .map(drop)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn bridge(config: &mut HostConfig, port: u16) {
    let binding =
        PortBinding { host_ip: Some("127.0.0.1".into()), host_port: Some(port.to_string()) };
    config.port_bindings = Some(HashMap::from([(format!("{port}/tcp"), Some(vec![binding]))]));
    config.cap_add = Some(vec!["NET_ADMIN".into()]);
    // With this filter, a blackhole route also drops what arrives from its address.
    config.sysctls = Some(HashMap::from([("net.ipv4.conf.all.rp_filter".into(), "1".into())]));
}

fn shell(script: &str, args: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    ["sh", "-c", script, "sh"]
        .map(String::from)
        .into_iter()
        .chain(args.into_iter().map(|arg| arg.to_string()))
        .collect()
}

#[async_trait]
impl Host for Container {
    async fn launch(&self, argv: &[String]) -> Result<()> {
        let exec = self
            .create_exec(shell(r#"echo $$ >server.pid; exec "$@" >>log 2>&1"#, argv), None)
            .await?;
        self.docker
            .start_exec(&exec, Some(StartExecOptions { detach: true, ..Default::default() }))
            .await?;
        self.state().server = Some(exec);
        Ok(())
    }

    async fn is_running(&self) -> Result<bool> {
        let Some(exec) = self.state().server.clone() else { return Ok(false) };
        Ok(self.exit_status(&exec).await?.is_none())
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.send(match signal {
            Signal::Stop => "STOP",
            Signal::Continue => "CONT",
        })
        .await
    }

    async fn kill(&self) -> Result<()> {
        let Some(exec) = self.state().server.clone() else { return Ok(()) };
        if self.exit_status(&exec).await?.is_none() {
            self.send("KILL").await?;
            self.wait(&exec).await?;
        }
        self.state().server = None;
        Ok(())
    }

    async fn exec(&self, argv: &[String]) -> Result<String> {
        self.run(argv.to_vec(), None).await
    }

    async fn block(&self, peers: Vec<IpAddr>) -> Result<()> {
        let script = r#"set -e; ip route flush type blackhole; for peer; do ip route add blackhole "$peer"; done"#;
        self.run(shell(script, peers), Some("0")).await.map(drop)
    }

    async fn remove(&self) -> Result<()> {
        let Some(container) = self.state().container.take() else { return Ok(()) };
        Ok(container.rm().await?)
    }
}

impl Drop for Container {
    /// testcontainers' own drop panics outside a runtime, so this brings one.
    fn drop(&mut self) {
        let Some(container) = self.state().container.take() else { return };
        let remove = move || -> Result<()> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            Ok(runtime.block_on(container.rm())?)
        };
        // If this fails, the container still ends when the lock file is released.
        let _ = std::thread::spawn(remove).join();
    }
}

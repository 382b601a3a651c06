//! `logboom local-node`, which is hidden: only `dev` and `chaos` start it.

use anyhow::Result;
use logboom::chaos::local::obey_parent;

use super::serve::{Serve, run_node};

#[derive(clap::Args)]
#[command(about = "Run one node of a local cluster, on a network that its parent can cut")]
pub struct LocalNode {
    #[command(flatten)]
    serve: Serve,
}

impl LocalNode {
    pub fn run(self) -> Result<()> {
        let config = self.serve.config()?;
        let env = obey_parent(config.node.0)?;
        run_node(config, env)
    }
}

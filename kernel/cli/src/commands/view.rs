//! `coevo view`: a live page for one run, or for every run under a folder.

use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};
use coevo_journal::Store;
use tokio::net::TcpListener;

use crate::app::App;
use crate::output;
use crate::system::Interruptions;

const PORT: u16 = 7310;

#[derive(clap::Args)]
pub struct Args {
    /// A run's folder, or a folder with runs anywhere under it
    #[arg(default_value = "runs")]
    folder: PathBuf,
    /// The port on 127.0.0.1; 0 takes any free one [default: 7310, or a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

pub async fn main(args: Args, app: &App) -> Result<ExitCode> {
    match std::fs::read_dir(&args.folder) {
        Ok(_) => {}
        Err(e) if e.kind() == ErrorKind::NotFound => app.console.say(&format!(
            "`{}` does not exist yet. The page will show the runs that start there.",
            args.folder.display()
        )),
        Err(e) => {
            return Err(Error::unreadable(&args.folder, e)
                .hint("name a run's folder, or a folder that holds runs"));
        }
    }
    // A run that is damaged or has no page is refused here, where the error can be read.
    if Store::exists(&args.folder) {
        coevo_viewer::check_has_page(&args.folder, &Store::read_only(&args.folder)?)?;
    }
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let port = args.port.unwrap_or(PORT);
    let listener = match bind(port).await {
        Err(_) if args.port.is_none() => bind(0).await,
        bound => bound,
    };
    let refused = |e| {
        Error::input(format!("cannot listen on port {port}: {e}"))
            .hint("choose another `--port`, or 0")
    };
    let listener = listener.map_err(refused)?;

    let address = listener.local_addr().map_err(refused)?;

    let interruptions = Interruptions::listen();
    let interrupted = async {
        match interruptions {
            Some(mut interruptions) => interruptions.next().await,
            None => std::future::pending().await,
        }
    };
    output::print(&format!("http://{address}/"))?;
    tokio::select! {
        () = interrupted => {}
        served = coevo_viewer::serve(listener, &args.folder) => served?,
    }
    Ok(ExitCode::SUCCESS)
}

//! Serves a Tower service over HTTP/1.1 until shutdown.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::TryFutureExt;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::strangers::{Standing, Strangers};
use super::{HttpService, SetupError};
use crate::settings::{Limits, TlsSettings};
use crate::telemetry::count_overload;

/// How long open requests get to finish. Docker kills a container ten seconds after asking it to stop.
const DRAIN: Duration = Duration::from_secs(7);
/// Connections that may wait to be accepted, as when all clients come back after a restart.
const BACKLOG: u32 = 4096;
/// The most that a connection reads ahead, outside `limits.max_buffered_bytes`. A request's head must fit in it.
const READ_AHEAD: usize = 64 << 10;

/// A bound address.
pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    /// For a TLS handshake, for a request's head, and between the requests of one connection.
    read_timeout: Duration,
    write_timeout: Duration,
    strangers: Strangers,
}

impl Listener {
    pub(crate) fn bind(address: SocketAddr, limits: &Limits) -> io::Result<Self> {
        let socket = listen(address)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))?;
        let [read_timeout, write_timeout] = [limits.read_timeout_seconds, limits.write_timeout_seconds]
            .map(|seconds| Duration::from_secs(seconds.min(u32::MAX.into())));
        let strangers = Strangers::default();
        Ok(Self { address: socket.local_addr()?, socket, tls: None, read_timeout, write_timeout, strangers })
    }

    pub(crate) fn with_tls(self, settings: &TlsSettings) -> Result<Self, SetupError> {
        let unreadable = |key: &str, file: &std::path::Path, error| {
            SetupError::new(format!("serve.tls.{key}"), format_args!("cannot read {}: {error}", file.display()))
        };
        let chain = CertificateDer::pem_file_iter(&settings.cert_file)
            .and_then(Iterator::collect)
            .map_err(|error| unreadable("cert_file", &settings.cert_file, error))?;
        let key = PrivateKeyDer::from_pem_file(&settings.key_file)
            .map_err(|error| unreadable("key_file", &settings.key_file, error))?;
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| SetupError::new("serve.tls", error))?;
        Ok(Self { tls: Some(Arc::new(config).into()), ..self })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// The scheme and the address, with the port that was given for port 0.
    pub(crate) fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Returns once `shutdown` is cancelled and the open requests have finished or been dropped.
    pub(crate) async fn serve(self, service: impl HttpService, shutdown: &CancellationToken) {
        let graceful = GracefulShutdown::new();
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                stream = self.accept() => {
                    connections.spawn(self.attend(stream, service.clone(), graceful.watcher()));
                }
                Some(_) = connections.join_next() => {}
                () = shutdown.cancelled() => break,
            }
        }
        drop(self.socket);
        if timeout(DRAIN, graceful.shutdown()).await.is_err() {
            tracing::warn!("dropping the requests that are still open after {} seconds", DRAIN.as_secs());
        }
        connections.shutdown().await;
    }

    fn attend<S: HttpService>(
        &self,
        stream: TcpStream,
        service: S,
        watcher: Watcher,
    ) -> impl Future<Output = ()> + use<S> {
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(self.write_timeout));
        let (stream, tls, read_timeout) = (Box::pin(stream), self.tls.clone(), self.read_timeout);
        let standing = self.strangers.admit();
        async move {
            let conversation = async {
                let Some(tls) = tls else { return converse(stream, service, &standing, read_timeout, watcher).await };
                if let Ok(Ok(stream)) = Box::pin(timeout(read_timeout, tls.accept(stream))).await {
                    Box::pin(converse(stream, service, &standing, read_timeout, watcher)).await;
                }
            };
            tokio::select! {
                biased;
                () = conversation => {}
                () = standing.dismissed() => {}
            }
        }
    }

    async fn accept(&self) -> TcpStream {
        loop {
            self.strangers.make_room().await;
            match self.socket.accept().await {
                Ok((stream, _)) => {
                    // This fails only for a peer that has gone, which the first read will show.
                    let _ = stream.set_nodelay(true);
                    return stream;
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(_) if self.strangers.dismiss_oldest().await => {}
                // Mostly the process is out of file descriptors, until other connections end.
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(super::platform::REUSE_ADDRESS)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: impl HttpService,
    standing: &Arc<Standing>,
    read_timeout: Duration,
    watcher: Watcher,
) {
    let standing = Arc::clone(standing);
    let service = service_fn(move |mut request: Request<Incoming>| {
        let visit = standing.visit(&mut request);
        service.clone().oneshot(request.map(Body::new)).map_ok(|mut response| {
            visit.end(&mut response);
            response
        })
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(read_timeout)
        .max_buf_size(READ_AHEAD)
        .serve_connection(TokioIo::new(stream), service);
    if let Err(error) = watcher.watch(connection).await {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::TimedOut) {
            count_overload("limits.write_timeout_seconds");
        }
        tracing::debug!("a client's connection ended: {error}");
    }
}

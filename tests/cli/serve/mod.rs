mod access;
mod http;
mod limits;
mod oidc;
mod postgres;
mod servers;
pub mod support;

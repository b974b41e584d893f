//! Tests against real servers, which `scripts/test-servers.sh` starts.

mod moving;
mod servers;

//! Reading sessions: listing, showing, searching, following and recalling them.

pub(super) mod agent_tool;
mod bundle;
mod credentials;
mod generations;
mod glimpse;
mod listing;
pub(super) mod recall;
pub(super) mod resolve;
mod search;
mod show;
mod spending;
pub(super) mod succession;
pub(super) mod tail;

pub use agent_tool::{Caller, Question, ask_history};
pub use bundle::{Bundle, BundleRequest, export_trajectory};
pub use credentials::find_credentials;
pub use generations::{Generation, Subject, generations};
pub(crate) use glimpse::one_line;
pub use glimpse::{Glimpse, glimpses};
#[cfg(feature = "gateway")]
pub(crate) use listing::list_filtered;
pub use listing::{Listed, Listing, list, list_matching};
pub use recall::Recall;
pub use resolve::{guess, resolve, resolve_each};
pub use search::{Case, Hit, HitStream, Hits, Pattern, Search};
#[cfg(feature = "gateway")]
pub(crate) use show::end_of_branch;
pub(crate) use show::for_each_at;
pub use show::{Conversation, Extent, conversation};
pub use spending::{By, Spending, Spent, Totals};
pub use tail::{Activity, Tail};

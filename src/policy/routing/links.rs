//! `session.identityLinks`: one person's ids on several channels.

use crate::Result;
use crate::policy::setting::Setting;
use crate::session::key;

/// In the configuration's order, since the first that lists an id wins.
#[derive(Debug, Clone, Default)]
pub(crate) struct IdentityLinks(Vec<Person>);

#[derive(Debug, Clone)]
struct Person {
    /// In lower case, as it stands in keys.
    name: String,
    ids: Vec<LinkedId>,
}

#[derive(Debug, Clone)]
struct LinkedId {
    written: String,
    lower: String,
}

impl LinkedId {
    /// A Matrix id has a colon too, but what stands before it is no channel's name.
    fn channel_and_peer(&self) -> Option<(&str, &str)> {
        self.written.split_once(':').filter(|(channel, _)| key::is_plain_id(channel))
    }

    fn is_for_other_than(&self, channel: &str) -> bool {
        self.channel_and_peer().is_some_and(|(own, _)| !own.eq_ignore_ascii_case(channel))
    }
}

impl IdentityLinks {
    pub(super) fn read(links: &Setting<'_>) -> Result<Self> {
        let mut people = Vec::new();
        for (name, ids) in links.members()?.into_iter().filter(|(name, _)| !name.trim().is_empty())
        {
            let ids = ids
                .ids()?
                .into_iter()
                .map(|written| LinkedId { lower: written.to_lowercase(), written });
            people.push(Person { name: name.trim().to_lowercase(), ids: ids.collect() });
        }
        Ok(Self(people))
    }

    /// Each person who lists the peer, with the id that does.
    fn listing(&self, channel: &str, peer_id: &str) -> impl Iterator<Item = (&Person, &LinkedId)> {
        let bare = peer_id.to_lowercase();
        let scoped = format!("{channel}:{bare}");
        self.0.iter().filter_map(move |person| {
            Some((person, person.ids.iter().find(|id| id.lower == bare || id.lower == scoped)?))
        })
    }

    /// The name that stands for a peer in keys.
    pub fn name_of(&self, channel: &str, peer_id: &str) -> Option<&str> {
        self.listing(channel, peer_id).next().map(|(person, _)| person.name.as_str())
    }

    /// For a record that may not say which channel an id is from, or may hold the name itself.
    pub fn guess_name(&self, channel: Option<&str>, id: &str) -> Option<&str> {
        let is_id = |linked: &LinkedId| {
            channel.is_none()
                && linked.channel_and_peer().is_some_and(|(_, peer)| peer.eq_ignore_ascii_case(id))
        };
        let guessed =
            || self.0.iter().find(|person| person.name == id || person.ids.iter().any(is_id));
        self.name_of(channel.unwrap_or_default(), id).or_else(|| Some(&guessed()?.name))
    }

    /// The same person's id on `other_channel`.
    pub fn id_on(&self, other_channel: &str, channel: &str, peer_id: &str) -> Option<&str> {
        (self.listing(channel, peer_id).flat_map(|(person, _)| &person.ids))
            .filter_map(LinkedId::channel_and_peer)
            .find(|(own, peer)| own.eq_ignore_ascii_case(other_channel) && !peer.trim().is_empty())
            .map(|(_, peer)| peer.trim())
    }

    /// Whether a stranger's id would be taken for a linked person: it spells that person's name,
    /// or their id on another channel.
    pub(super) fn is_impostor(
        &self,
        channel: &str,
        peer_id: &str,
        keys_have_channel: bool,
    ) -> bool {
        if let Some((_, id)) = self.listing(channel, peer_id).next() {
            return id.is_for_other_than(channel);
        }
        let name = peer_id.to_lowercase();
        self.0.iter().filter(|person| person.name == name).any(|person| {
            !keys_have_channel || !person.ids.iter().all(|id| id.is_for_other_than(channel))
        })
    }
}

//! What differs between two images, for a broker to act on.

use imbl::OrdMap;
use imbl::ordmap::DiffItem;

use super::{Image, Topic};

/// The partitions that a broker must look at again. The internal topic has no logs, and is never among them.
#[derive(Debug, Default, PartialEq)]
pub struct Delta<'a> {
    /// As they were in the older image.
    pub deleted: Vec<&'a Topic>,
    /// Each new or changed partition, and each one whose settings may have changed or whose records were deleted.
    pub changed: Vec<(&'a Topic, i32)>,
}

impl Image {
    /// Takes time in proportion to the change, however many versions lie between.
    pub fn changes_since<'a>(&'a self, older: &'a Image) -> Delta<'a> {
        let mut delta = Delta::default();
        let whole = |topic: &'a Topic| topic.partitions.keys().map(move |&index| (topic, index));
        for item in older.topics.diff(&self.topics) {
            match item {
                DiffItem::Remove(_, old) => delta.deleted.push(old),
                DiffItem::Update { old: (_, old), new: (_, new) } if old.configs == new.configs => {
                    let changed =
                        differing(&old.partitions, &new.partitions).chain(differing(&old.deletions, &new.deletions));
                    delta.changed.extend(changed.map(|index| (&**new, index)));
                }
                DiffItem::Add(_, new) | DiffItem::Update { new: (_, new), .. } => delta.changed.extend(whole(new)),
            }
        }
        if older.configs != self.configs {
            delta.changed = self.stored_topics().flat_map(whole).collect();
        }
        delta.changed.retain(|(topic, _)| !topic.is_internal());
        delta
    }
}

fn differing<'a, V: PartialEq>(old: &'a OrdMap<i32, V>, new: &'a OrdMap<i32, V>) -> impl Iterator<Item = i32> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(&index, _) | DiffItem::Update { new: (&index, _), .. } | DiffItem::Remove(&index, _) => index,
    })
}

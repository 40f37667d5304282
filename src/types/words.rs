//! Writes and reads messages that are made of little-endian words.

use std::time::Duration;

#[derive(Default)]
pub(crate) struct WordWriter {
    pub bytes: Vec<u8>,
}

impl WordWriter {
    pub fn words(&mut self, words: impl IntoIterator<Item = u64>) {
        self.bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
    }

    pub fn times(&mut self, times: impl IntoIterator<Item = Duration>) {
        self.words(times.into_iter().map(|time| time.as_nanos() as u64));
    }

    pub fn optional_index(&mut self, index: Option<usize>) {
        self.words([index.map_or(0, |index| index as u64 + 1)]);
    }

    pub fn text(&mut self, text: &str) {
        self.words([text.len() as u64]);
        self.bytes.extend(text.bytes());
    }

    pub fn list<Item>(
        &mut self,
        items: impl IntoIterator<Item = Item, IntoIter: ExactSizeIterator>,
        write: impl Fn(&mut Self, Item),
    ) {
        let items = items.into_iter();
        self.words([items.len() as u64]);
        for item in items {
            write(self, item);
        }
    }
}

/// Each method reverses that of the same name in [`WordWriter`], and returns `None` if the bytes run out.
pub(crate) struct WordReader<'a> {
    pub rest: &'a [u8],
}

impl WordReader<'_> {
    pub fn words<const N: usize>(&mut self) -> Option<[u64; N]> {
        let (words, _) = self.rest.split_off(..8 * N)?.as_chunks();
        Some(std::array::from_fn(|index| u64::from_le_bytes(words[index])))
    }

    pub fn times<const N: usize>(&mut self) -> Option<[Duration; N]> {
        Some(self.words()?.map(Duration::from_nanos))
    }

    pub fn optional_index(&mut self) -> Option<Option<usize>> {
        let [word] = self.words()?;
        Some((word as usize).checked_sub(1))
    }

    pub fn text(&mut self) -> Option<String> {
        let [len] = self.words()?;
        Some(String::from_utf8_lossy(self.rest.split_off(..len as usize)?).into_owned())
    }

    pub fn list<Item, List: FromIterator<Item>>(&mut self, read: impl Fn(&mut Self) -> Option<Item>) -> Option<List> {
        let [len] = self.words()?;
        (0..len).map(|_| read(self)).collect()
    }
}

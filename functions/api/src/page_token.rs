//! The `continue` token of the list of apps, and the size of each page.

use std::fmt;

use coracle_core::fleet::list_cursor::ListCursor;
use coracle_protocol::AppName;

/// The size limit of a page before compression. Only a page that holds a single app may exceed it.
pub(crate) const PAGE_BYTES: usize = 3 * 1024 * 1024;

/// How many apps a page may hold.
#[derive(Clone, Copy)]
pub(crate) struct PageSizes {
    pub(crate) first: usize,
    pub(crate) largest: usize,
}

impl PageSizes {
    /// Each app of such a page takes reads of its own.
    pub(crate) const FULL: Self = Self {
        first: 200,
        largest: 200,
    };
    /// Every page reads the polls and drift checks again, so a large fleet is cheaper to list in large pages.
    pub(crate) const BRIEF: Self = Self {
        first: 500,
        largest: 2000,
    };
}

/// Returns how many apps should fit in the page after one with these `apps` and `bytes`. An app that does not fit is
/// read in vain, so the estimate leaves a tenth of the page free.
pub(crate) fn apps_that_fit(apps: usize, bytes: usize) -> usize {
    (PAGE_BYTES / 10 * 9).saturating_mul(apps) / bytes.max(1)
}

/// Its text is its fields with `_` between them. No name has a `_`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct PageToken {
    pub(crate) last: AppName,
    pub(crate) apps_that_fit: usize,
    /// The cursor that the first page made.
    pub(crate) cursor: Option<ListCursor>,
}

impl PageToken {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut fields = text.splitn(3, '_');
        Some(Self {
            last: fields.next()?.parse().ok()?,
            apps_that_fit: fields.next()?.parse().ok()?,
            cursor: fields.next().map(str::parse).transpose().ok()?,
        })
    }

    /// Returns how many apps the page after this token may hold. The token comes from a client, and can say anything.
    pub(crate) fn page_size(&self, sizes: PageSizes) -> usize {
        self.apps_that_fit.clamp(1, sizes.largest)
    }
}

impl fmt::Display for PageToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.last, self.apps_that_fit)?;
        self.cursor.iter().try_for_each(|cursor| write!(f, "_{cursor}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_its_text_and_other_text_is_refused() {
        for text in ["shop_500", "team/shop_7_1-2-abc"] {
            assert_eq!(PageToken::parse(text).unwrap().to_string(), text);
        }
        for text in ["", "shop", "shop_many", "shop_-1", "shop_5_soon", "_5"] {
            assert_eq!(PageToken::parse(text), None, "{text}");
        }
    }

    #[test]
    fn small_apps_get_large_pages_and_large_apps_get_small_ones() {
        let size_after = |apps, bytes| {
            let token = PageToken::parse(&format!("shop_{}", apps_that_fit(apps, bytes))).unwrap();
            token.page_size(PageSizes::BRIEF)
        };
        assert_eq!(size_after(500, 500_000), 2000);
        assert_eq!(size_after(100, PAGE_BYTES), 89);
        assert_eq!(size_after(1, PAGE_BYTES * 2), 1);
    }
}

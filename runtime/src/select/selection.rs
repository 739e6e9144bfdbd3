//! Chooses among a family's variants, and explains the choice.

use std::{ptr, slice};

use super::cache::CacheKey;
use super::explanation::{Candidate, Excluded, Explanation};
use super::timings::{Key, Store};
use super::variant::Variant;
use crate::device::{Device, DeviceDescription};
use crate::error::{Error, Result};

/// One call of an operation, as the selector sees it.
pub(crate) struct Selection<'a, V: Variant> {
    pub device: &'a Device,
    pub problem: V::Problem,
    /// The name of the family, and all of its variants.
    pub family: &'static str,
    pub variants: &'static [V],
    /// The variant that the caller asked for, if any.
    pub named: Option<&'a str>,
}

/// A copy of an operand, or a slower store, that a candidate needs.
pub(crate) struct Detour {
    /// A few words for the candidate's line, such as `copies A`.
    pub brief: String,
    /// A sentence with the cause.
    pub note: String,
}

impl<V: Variant> Selection<'_, V> {
    /// The choice for this problem, which is made once for each device.
    #[inline]
    pub fn choose(&self) -> Result<V::Choice> {
        let offered = self.offered()?;
        let variants = (offered.as_ptr().addr(), offered.len());
        let key = CacheKey { device_id: self.device.id(), problem: self.problem, variants };
        V::cache()
            .get(key, || self.choose_among(offered))
            .ok_or_else(|| self.refusal(offered, self.device.description()))
    }

    /// The winner of tuning, or else the cost model's choice.
    pub fn choose_among(&self, offered: &'static [V]) -> Option<V::Choice> {
        let card = self.device.description();
        let store = Store::of(self.device, card).filter(|store| !store.is_empty());
        let Some(timings) = store.map(|store| store.timings(&self.key(card))).filter(|timings| !timings.is_empty())
        else {
            return V::best(&self.problem, card, offered);
        };
        let ranked: Vec<_> = V::rank(&self.problem, card, offered).iter().map(|estimate| estimate.choice).collect();
        timings.winner(&ranked).or(ranked.first().copied())
    }

    /// Ranks the ways to compute the problem on `card`, which need not be present.
    pub fn explain(
        &self,
        card: &DeviceDescription,
        detours: impl Fn(&Candidate<V>) -> Vec<Detour>,
    ) -> Result<Explanation<V>> {
        let offered = self.offered()?;
        let mut candidates: Vec<Candidate<V>> =
            V::rank(&self.problem, card, offered).into_iter().map(Candidate::new).collect();
        if candidates.is_empty() {
            return Err(self.refusal(offered, card));
        }
        for candidate in &mut candidates {
            let briefs = detours(candidate).into_iter().map(|detour| format!("; {}", detour.brief));
            candidate.reason.extend(briefs);
        }

        let (mut remarks, mut winner) = (Vec::new(), None);
        if let Some(store) = Store::of(self.device, card) {
            let timings = store.timings(&self.key(card));
            candidates.iter_mut().for_each(|candidate| candidate.measured_us = timings.of(candidate.choice));
            winner = timings.winner(&candidates.iter().map(|candidate| candidate.choice).collect::<Vec<_>>());
            remarks.extend(timings.stale(candidates.iter().filter(|it| it.measured_us.is_some()).count()));
            remarks.extend(store.trouble());
        }
        if winner.is_some() {
            let measured = |candidate: &Candidate<V>| candidate.measured_us.unwrap_or(f64::INFINITY);
            candidates.sort_by(|a, b| measured(a).total_cmp(&measured(b)));
            candidates.sort_by_key(|candidate| Some(candidate.choice) != winner);
        }

        let chosen = &candidates[0];
        let padding = V::padding(&self.problem, &chosen.choice, &chosen.workload);
        let notes = detours(chosen).into_iter().map(|detour| detour.note).chain(padding).chain(remarks).collect();
        let is_out = |variant: &&V| !candidates.iter().any(|candidate| ptr::eq(candidate.variant, *variant));
        let exclude = |variant| Excluded { variant, reason: self.exclusion(variant, chosen.variant, card) };
        let excluded = self.variants.iter().filter(is_out).map(exclude).collect();
        Ok(Explanation { candidates, excluded, is_tuned: winner.is_some(), notes })
    }

    /// The key under which the tuning file stores this problem's timings on `card`.
    pub fn key(&self, card: &DeviceDescription) -> Key {
        Key::new(card, self.family, &V::spell(&self.problem))
    }

    /// All variants of the family, or the one that the caller named.
    #[inline]
    fn offered(&self) -> Result<&'static [V]> {
        let Some(name) = self.named else { return Ok(self.variants) };
        self.variants.iter().find(|variant| variant.name() == name).map(slice::from_ref).ok_or_else(|| {
            let (count, example) = (self.variants.len(), self.variants.first().map_or("", V::name));
            let reason = format!("it has no variant named `{name}`; its {count} have names like `{example}`");
            Error::NoVariant { family: self.family, reason }
        })
    }

    fn exclusion(&self, variant: &V, chosen: &V, card: &DeviceDescription) -> String {
        if self.named.is_some() {
            return "another variant was asked for".to_owned();
        }
        let offer = variant.capabilities();
        let failures =
            V::requirements(&self.problem).into_iter().map(|form| Some((form.check(offer, card).err()?, form)));
        match failures.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max_by_key(|(reason, _)| *reason)) {
            Some((reason, form)) => form.describe(reason, offer, card),
            None => variant.outranked_by(chosen).to_owned(),
        }
    }

    /// The error for a problem that has no candidate among `offered`.
    #[cold]
    fn refusal(&self, offered: &[V], card: &DeviceDescription) -> Error {
        if offered.is_empty() {
            let feature = V::feature(&self.problem);
            let reason =
                format!("it has no variants; the stock ones need the cargo feature `{feature}` of `tilewright`");
            return Error::NoVariant { family: self.family, reason };
        }
        let offers: Vec<_> = offered.iter().map(V::capabilities).collect();
        let refusal = V::requirements(&self.problem)[0].refusal(self.family, V::OPERANDS, &offers, card);
        refusal.unwrap_or_else(|| V::too_large(&self.problem))
    }
}

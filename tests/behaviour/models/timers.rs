//! Timers against a sorted map.

use std::collections::BTreeMap;

use crate::common::*;

#[test]
fn timers_behave_like_a_sorted_map() {
    super::each_seed(30, |builder, mut rng| {
        let (el, fired) = (builder.manual_clock(true).build().unwrap(), Log::new());
        // (deadline, index) to the period. A period of zero is a one-shot timer.
        let mut model = BTreeMap::<(u64, usize), u64>::new();
        let (mut ids, mut now) = (Vec::new(), 0);
        for _ in 0..1000 {
            let (delay, index) = (rng.u64(0..200), rng.usize(0..ids.len().max(1)));
            let live = model.keys().find(|key| key.1 == index).copied();
            match rng.u8(0..10) {
                4..6 if !ids.is_empty() => {
                    assert_eq!(
                        el.cancel_timer(ids[index]),
                        live.and_then(|key| model.remove(&key)).is_some()
                    );
                }
                6..9 if !ids.is_empty() => {
                    assert_eq!(el.reset_timer(ids[index], ms(delay)), live.is_some());
                    if let Some(period) = live.and_then(|key| model.remove(&key)) {
                        model.insert((now + delay, index), period);
                    }
                }
                9 => {
                    now += delay / 10;
                    el.advance(ms(delay / 10));
                    el.turn().unwrap();
                    let later = model.split_off(&(now + 1, 0));
                    let due = std::mem::replace(&mut model, later);
                    assert_eq!(fired.take(), due.keys().map(|key| key.1).collect::<Vec<_>>());
                    let repeats = due.into_iter().filter(|&(_, period)| period > 0);
                    model.extend(
                        repeats.map(|((_, index), period)| ((now + period, index), period)),
                    );
                }
                _ => {
                    let (index, period) = (ids.len(), rng.u64(0..100).saturating_sub(70));
                    model.insert((now + delay, index), period);
                    ids.push(el.add_timer(
                        ms(delay),
                        with!(fired => move |_, _| {
                            fired.push(index);
                            (period > 0).then_some(ms(period))
                        }),
                    ));
                }
            }
            assert_eq!(el.stats().timers, model.len());
        }
    });
}

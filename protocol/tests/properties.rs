//! Seeded property tests. That no parser panics is shown with the fuzz targets, in the hub's `fuzzing` module.

use std::collections::BTreeSet;

use binrelay_protocol::gtid::{Gtid, GtidSet, MAX_NUMBER, Tag, Tsid, Uuid};
use binrelay_protocol::link::{SiteId, link_site, link_uuid};
use binrelay_protocol::wire::command::Dump;
use binrelay_protocol::wire::packet::{Deframer, FrameHeader, Framer, MAX_LEN};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Few origins and numbers, so that ranges often touch and overlap, at both ends of what is allowed.
fn gtids() -> impl Strategy<Value = Vec<Gtid>> {
    let tags = select(&["", "", "a", "_2345678901234567890123456789012"][..]);
    let numbers = prop_oneof![4 => 1..12u64, 1 => MAX_NUMBER - 2..=MAX_NUMBER];
    let gtid = (0xa..0xcu8, tags, numbers).prop_map(|(uuid, tag, number)| {
        let (uuid, tag) = (Uuid::from_bytes([uuid; 16]), Tag::new(tag.as_bytes()).unwrap());
        Gtid::new(Tsid { uuid, tag }, number)
    });
    vec(gtid, 0..60)
}

fn members(set: &GtidSet) -> BTreeSet<Gtid> {
    set.ranges()
        .flat_map(|(tsid, range)| range.map(move |number| Gtid::new(tsid, number)))
        .collect()
}

/// Frames each payload in pieces of `piece` bytes, and reads the stream back in reads of these lengths.
fn through_packets(payloads: &[Vec<u8>], piece: usize, reads: &[usize]) -> Vec<Vec<u8>> {
    let (mut stream, mut sequence) = (Vec::new(), 250);
    for payload in payloads {
        let mut framer = Framer::new(payload.len());
        framer.put(&mut stream, &mut sequence, &[]);
        payload.chunks(piece).for_each(|piece| framer.put(&mut stream, &mut sequence, piece));
    }
    let (mut deframer, mut read, mut is_open) = (Deframer::default(), Vec::<Vec<u8>>::new(), false);
    let (mut taken, mut arrived, mut reads) = (0, 0, reads.iter().cycle());
    while arrived < stream.len() {
        arrived = stream.len().min(arrived + reads.next().unwrap());
        let mut unread = &stream[taken..arrived];
        while let Some(piece) = deframer.next(&mut unread) {
            assert_eq!(piece.starts, !is_open);
            if piece.starts {
                assert!(piece.ends || piece.bytes.len() >= Deframer::WHOLE_UP_TO);
                read.push(Vec::new());
            }
            read.last_mut().unwrap().extend_from_slice(piece.bytes);
            is_open = !piece.ends;
        }
        taken = arrived - unread.len();
    }
    assert!(!is_open && deframer.sequence() == sequence.wrapping_sub(1));
    read
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn set_algebra_agrees_with_a_plain_set(left in gtids(), right in gtids()) {
        let (a, b) = (GtidSet::from_iter(left.clone()), GtidSet::from_iter(right.clone()));
        let (left, right) = (BTreeSet::from_iter(left), BTreeSet::from_iter(right));
        prop_assert_eq!((&members(&a), a.count()), (&left, left.len() as u64));
        for (set, model) in [
            (a.union(&b), &left | &right),
            (a.difference(&b), &left - &right),
            (a.intersection(&b), &left & &right),
        ] {
            prop_assert_eq!(&members(&set), &model);
            prop_assert_eq!(set.is_subset(&a), model.is_subset(&left));
            prop_assert_eq!(a.is_subset(&set), left.is_subset(&model));
            // Equal sets must be equal values.
            prop_assert_eq!(set, GtidSet::from_iter(model));
        }
        for gtid in &right {
            prop_assert_eq!(a.contains(gtid), left.contains(gtid));
        }
    }

    #[test]
    fn inserting_in_any_order_gives_the_same_set(gtids in gtids()) {
        let (mut set, mut model) = (GtidSet::new(), BTreeSet::new());
        for gtid in gtids {
            prop_assert_eq!(set.insert(gtid), model.insert(gtid));
        }
        prop_assert_eq!(set, GtidSet::from_iter(model));
    }

    #[test]
    fn a_set_survives_text_however_it_is_pasted(gtids in gtids()) {
        let one_by_one: Vec<_> = gtids.iter().map(Gtid::to_string).collect();
        let set = GtidSet::from_iter(gtids);
        let printed = format!("{set:#}");
        for text in [
            set.to_string(),
            one_by_one.join(" , "),
            printed.to_uppercase(),
            printed.replace('\n', "\r\n"),
            printed.replace('\n', "\\n"),
        ] {
            prop_assert_eq!(text.parse::<GtidSet>(), Ok(set.clone()));
        }
    }

    #[test]
    fn a_set_survives_a_dump_request_and_no_part_of_one_is_taken(gtids in gtids()) {
        let request = Dump::after(2, GtidSet::from_iter(gtids));
        let mut encoded = Vec::new();
        request.gtids.as_ref().unwrap().encode(&mut encoded);
        prop_assert!((0..encoded.len()).all(|len| GtidSet::decode(&encoded[..len]).is_err()));
        prop_assert_eq!(Dump::parse(&request.encode()), Ok(request));
    }

    #[test]
    fn payloads_survive_any_split_of_their_packets(
        lengths in vec(prop_oneof![9 => 0..300usize, 1 => Deframer::WHOLE_UP_TO - 2..Deframer::WHOLE_UP_TO + 3], 1..8),
        piece in 1..5000usize,
        reads in vec(prop_oneof![1..6usize, 1..70_000usize], 1..6),
    ) {
        let payloads: Vec<Vec<_>> = lengths.iter().map(|&len| (0..len).map(|at| (at % 251) as u8).collect()).collect();
        prop_assert!(through_packets(&payloads, piece, &reads) == payloads);
    }

    #[test]
    fn a_frame_header_survives_encoding(stored_len in 0..=MAX_LEN, sequence: u8, plain_len in 0..=MAX_LEN) {
        let header = FrameHeader { stored_len, sequence, plain_len };
        prop_assert_eq!(FrameHeader::decode(header.encode()), header);
    }

    #[test]
    fn a_link_uuid_names_its_site_and_no_server_uuid_does(site in "[a-z]{1,9}", random: u64, server: u128) {
        let uuid = link_uuid(SiteId::of(&site), random);
        prop_assert_eq!((link_site(uuid), uuid.get_version_num()), (Some(SiteId::of(&site)), 8));
        prop_assert_ne!(uuid, link_uuid(SiteId::of(&site), random ^ 1));
        // MySQL's are of version 1, and may begin with the marker by chance.
        let server = (uuid.as_u128() >> 96 << 96 | server >> 32) & !(0xf << 76) | 1 << 76;
        prop_assert_eq!(link_site(Uuid::from_u128(server)), None);
    }
}

#[test]
fn payloads_round_the_largest_packet_survive() {
    for len in [MAX_LEN - 1, MAX_LEN, MAX_LEN + 1, 2 * MAX_LEN] {
        let payloads = [vec![7; len], vec![], vec![1]];
        assert!(through_packets(&payloads, 1 << 20, &[1 << 20, 3]) == payloads, "{len} bytes");
    }
}

#[test]
fn a_tagged_set_is_encoded_as_mysql_8_4_does() {
    let mut encoded = Vec::new();
    "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:tg:300".parse::<GtidSet>().unwrap().encode(&mut encoded);
    let interval = "01000000000000002c010000000000002d01000000000000";
    assert_eq!(
        hex::encode(encoded),
        format!("0101000000000001{}047467{interval}", "aa".repeat(16))
    );
}

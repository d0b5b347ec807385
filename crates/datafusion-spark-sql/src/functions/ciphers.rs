//! `aes_encrypt` and `aes_decrypt`. No error shows a key or a message.

use aes_gcm::AesGcm;
use aes_gcm::aead::consts::{U12, U16};
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::aes::cipher::{BlockCipher, BlockDecrypt, BlockEncrypt, BlockSizeUser, KeyInit};
use aes_gcm::aes::{Aes128, Aes192, Aes256, Block};
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use rand::RngCore;

use super::Registry;
use crate::error::failure;
use crate::kernel::{Call, Rest};
use crate::types::Type::{Binary, Text};

const BLOCK: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Ecb,
    Cbc,
    Gcm,
}

struct Job<'a> {
    input: &'a [u8],
    mode: Mode,
    /// The initialization vector, which the output starts with. `None` to decrypt.
    vector: Option<&'a [u8]>,
    /// What GCM authenticates besides the message.
    associated: &'a [u8],
}

pub(super) fn register(r: &mut Registry) {
    r.volatile("aes_encrypt", run);
    r.custom("aes_encrypt", 6..=6, |args| {
        args.apply(args.all(&[Binary, Binary, Text, Text, Binary, Binary])?, Binary)
    })
    .defaults(["GCM".into(), "DEFAULT".into(), "".into(), "".into()]);
    r.scalar("aes_decrypt", [Binary, Binary, Text, Text, Binary], Binary, run).defaults([
        "GCM".into(),
        "DEFAULT".into(),
        "".into(),
    ]);
    r.tried("try_aes_decrypt", "aes_decrypt");
}

fn run(call: &Call) -> Result<ArrayRef> {
    call.try_bytes(|((input, key), (mode, padding), rest): (_, (&str, &str), Rest<&[u8]>), out| {
        let key: &[u8] = key;
        let mode = match (mode.to_uppercase().as_str(), padding.to_uppercase().as_str()) {
            ("ECB", "PKCS" | "DEFAULT") => Mode::Ecb,
            ("CBC", "PKCS" | "DEFAULT") => Mode::Cbc,
            ("GCM", "NONE" | "DEFAULT") => Mode::Gcm,
            _ => {
                return Err(failure(format_args!(
                    "AES has no mode {mode} with the padding {padding}"
                )));
            }
        };
        let (vector, associated) =
            (rest.first().copied().filter(|_| rest.len() > 1), rest[rest.len() - 1]);
        let job = Job { input, mode, vector, associated };
        if mode != Mode::Gcm && !associated.is_empty() {
            return Err(failure("only the mode GCM takes associated data"));
        }
        match key.len() {
            16 => job.run::<Aes128>(key, out),
            24 => job.run::<Aes192>(key, out),
            32 => job.run::<Aes256>(key, out),
            _ => Err(failure("an AES key must have 16, 24 or 32 bytes")),
        }
        .map(|()| true)
    })
}

impl Job<'_> {
    fn run<C>(&self, key: &[u8], out: &mut Vec<u8>) -> Result<()>
    where
        C: BlockCipher + BlockSizeUser<BlockSize = U16> + BlockEncrypt + BlockDecrypt + KeyInit,
    {
        let cipher = C::new(key.into());
        let length = [0, BLOCK, 12][self.mode as usize];
        let Some(given) = self.vector else {
            let parts = self.input.split_at_checked(length);
            let plain = parts.and_then(|(vector, input)| self.decrypt(cipher, vector, input));
            out.extend(
                plain.ok_or_else(|| failure("the value cannot be decrypted with this key"))?,
            );
            return Ok(());
        };
        let mut vector = given.to_vec();
        if vector.is_empty() {
            vector.resize(length, 0);
            rand::rng().fill_bytes(&mut vector);
        } else if vector.len() != length {
            return Err(failure(format_args!(
                "this mode takes an initialization vector of {length} bytes"
            )));
        }
        out.extend(&vector);
        if self.mode == Mode::Gcm {
            let payload = Payload { msg: self.input, aad: self.associated };
            let sealed = AesGcm::<C, U12>::from(cipher).encrypt(vector[..].into(), payload);
            out.extend(sealed.map_err(|_| failure("the value cannot be encrypted"))?);
            return Ok(());
        }
        let padding = BLOCK - self.input.len() % BLOCK;
        for block in [self.input, &vec![padding as u8; padding]].concat().chunks(BLOCK) {
            let mut block = Block::clone_from_slice(block);
            block.iter_mut().zip(&vector).for_each(|(byte, previous)| *byte ^= previous);
            cipher.encrypt_block(&mut block);
            vector.copy_from_slice(&block[..length]);
            out.extend(block);
        }
        Ok(())
    }

    fn decrypt<C>(&self, cipher: C, vector: &[u8], input: &[u8]) -> Option<Vec<u8>>
    where
        C: BlockCipher + BlockSizeUser<BlockSize = U16> + BlockEncrypt + BlockDecrypt,
    {
        if self.mode == Mode::Gcm {
            let payload = Payload { msg: input, aad: self.associated };
            return AesGcm::<C, U12>::from(cipher).decrypt(vector.into(), payload).ok();
        }
        let (mut plain, mut previous) = (Vec::new(), vector);
        for sealed in input.chunks(BLOCK) {
            let mut block = Block::from_exact_iter(sealed.iter().copied())?;
            cipher.decrypt_block(&mut block);
            block.iter_mut().zip(previous).for_each(|(byte, previous)| *byte ^= previous);
            plain.extend(block);
            previous = &sealed[..vector.len()];
        }
        let Some(&padding) = plain.last() else { return Some(plain) };
        let tail = plain.split_off(plain.len().checked_sub(padding.into())?);
        ((1..=BLOCK).contains(&tail.len()) && tail.iter().all(|it| *it == padding)).then_some(plain)
    }
}

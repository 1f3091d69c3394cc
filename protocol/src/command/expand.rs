//! Turns the rows of the command table into types and code.

macro_rules! commands {
    ($(
        $(#[doc = $doc:literal])+
        $variant:ident = $opcode:literal, $name:literal, $class:ident, $reply:literal
        ($($field:ident $label:literal: $type:ty),*)
        [$($option:ident $word:literal $option_label:literal: $option_type:ty),*];
    )+) => {
        use crate::argument::{Argument, Sink};
        use crate::{Atom, Refusal};

        /// A command without its arguments. The discriminant is its binary opcode.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Command {
            $($(#[doc = $doc])+ $variant = $opcode,)+
        }

        /// A command with its arguments, which borrow from the bytes they were read from.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Request<'a> {
            $($(#[doc = $doc])+ $variant {
                $($field: $type,)*
                $($option: Option<$option_type>,)*
            },)+
        }

        impl Command {
            pub const ALL: &[Command] = &[$(Command::$variant),+];

            #[inline(always)]
            fn from_uppercase(name: &[u8]) -> Option<Command> {
                $(if name == $name.as_bytes() {
                    return Some(Command::$variant);
                })+
                None
            }

            #[inline]
            pub fn from_opcode(opcode: u8) -> Result<Command, Refusal> {
                match opcode {
                    $($opcode => Ok(Command::$variant),)+
                    _ => Err(spec::unknown(&format!("{opcode:#04x}"))),
                }
            }

            #[inline]
            pub fn spec(self) -> &'static Spec {
                Request::spec_of(self)
            }
        }

        impl<'a> Request<'a> {
            #[inline]
            pub fn command(&self) -> Command {
                match self { $(Request::$variant { .. } => Command::$variant,)+ }
            }

            // Here because the argument types name the request's lifetime.
            #[inline(always)]
            fn spec_of(command: Command) -> &'static Spec {
                match command {
                    $(Command::$variant => &const { Spec {
                        name: $name,
                        class: Class::$class,
                        summary: concat!($($doc),+).trim_ascii(),
                        reply: $reply,
                        arguments: &[
                            $(ArgumentSpec {
                                name: $label,
                                word: None,
                                integer: <$type as Argument>::INTEGER,
                                repeat: <$type as Argument>::REPEAT,
                            },)*
                            $(ArgumentSpec {
                                name: $option_label,
                                word: Some($word),
                                integer: <$option_type as Argument>::INTEGER,
                                repeat: Repeat::Optional,
                            },)*
                        ],
                    }},)+
                }
            }

            /// Checks a command's arguments against its row.
            #[inline(always)]
            #[allow(clippy::never_loop, reason = "true only of commands without options")]
            pub(crate) fn from_atoms(
                command: Command,
                atoms: &mut impl Iterator<Item = Atom<'a>>,
            ) -> Result<Self, Refusal> {
                match command {
                    $(Command::$variant => {
                        $(let $field = Argument::take(atoms)
                            .map_err(|cause| command.refuse($label, &cause))?;)*
                        $(let mut $option = None;)*
                        while let Some(atom) = atoms.next() {
                            let _position = &mut -1;
                            $(if spec::announces(atom, _position, $word) {
                                let value = <$option_type as Argument>::take(atoms)
                                    .map_err(|cause| {
                                        command.refuse(concat!($word, " ", $option_label), &cause)
                                    })?;
                                if $option.replace(value).is_some() {
                                    return Err(command.refuse($word, "is given twice"));
                                }
                                continue;
                            })*
                            return Err(command.refuse_extra(atom));
                        }
                        Ok(Request::$variant { $($field,)* $($option,)* })
                    })+
                }
            }

            #[inline]
            pub(crate) fn emit_arguments(&self, sink: &mut impl Sink) {
                match self {
                    $(Request::$variant { $($field,)* $($option,)* } => {
                        $($field.give(sink);)*
                        let _position = &mut 0;
                        $(
                            if let Some(value) = $option {
                                sink.option(*_position, $word);
                                value.give(sink);
                            }
                            *_position += 1;
                        )*
                    })+
                }
            }
        }
    };
}

pub(super) use commands;

//! The macro that reads the table in `definitions.rs`.

/// `Some` of its argument, if it has one.
macro_rules! given {
    () => {
        None
    };
    ($default:expr) => {
        Some($default)
    };
}

/// Makes `Op`, `DEFINITIONS`, and an op's parser and printer. An entry is one of
///
/// ```text
/// Add "add" ["x", "y"]                          its variant, its name and its inputs
/// Sort "sort" ["x"] { axis: i64 = -1, }         with attributes, which may have defaults
/// Log "log" ["x"] = real(libm::log, Positive)   a `RealFunction`, with its value and its domain
/// ```
macro_rules! operators {
    ($($family:literal { $(
        $(#[doc = $doc:literal])+
        $variant:ident $name:literal [$($input:literal),*]
        $(= real($function:expr, $domain:ident))?
        $({ $($(#[doc = $field_doc:literal])+ $field:ident: $type:ty $(= $default:expr)?,)* })?
    )* })*) => {
        /// An operator with its attributes. Names and semantics are those of the Python Array API.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Op {
            $($($(#[doc = $doc])+ $variant $({ $($(#[doc = $field_doc])+ $field: $type,)* })?,)*)*
        }

        enum Position { $($($variant,)*)* }

        /// Every operator, in the order of the reference. The markers of loops and the planner's own are left out.
        pub static DEFINITIONS: &[Definition] = TABLE.split_at(Position::Loop as usize).0;

        static TABLE: &[Definition] = &[$($(Definition {
            name: $name,
            family: $family,
            doc: concat!($($doc),+).trim_ascii(),
            inputs: &[$($input),*],
            attributes: &[$($(AttributeDefinition {
                name: stringify!($field),
                doc: concat!($($field_doc),+).trim_ascii(),
                schema: <$type>::schema,
                default: || given!($($default)?).map(|value: $type| value.to_json()),
            }),*)?],
            real: given!($(RealFunction {
                on_each: |values| values.iter().copied().map($function).collect(),
                domain: Domain::$domain,
            })?),
        },)*)*];

        impl Op {
            /// Its entry in the table.
            pub fn definition(&self) -> &'static Definition {
                match self { $($(Op::$variant { .. } => &TABLE[Position::$variant as usize],)*)* }
            }

            /// The op called `name`, with attributes as `graph.json` writes them.
            pub fn parse(name: &str, fields: &Map<String, Json>) -> Result<Op> {
                let known = Definition::named(name)?.attributes.iter().map(|attribute| attribute.name);
                if let Some(unknown) = fields.keys().find(|key| !known.clone().any(|name| name == *key)) {
                    let all = known.chain(["name", "op", "on", "inputs"]);
                    bail!("unknown field {unknown:?}; {}", closest(unknown, all));
                }
                Ok(match name {
                    $($($name => Op::$variant $({
                        $($field: field(fields, stringify!($field), given!($($default)?))?,)*
                    })?,)*)*
                    _ => unreachable!("the table has this name"),
                })
            }

            /// The attributes that differ from their defaults, as `graph.json` writes them.
            pub fn attributes(&self) -> Map<String, Json> {
                let values: Vec<Json> = match self {
                    $($(Op::$variant $({ $($field,)* })? => vec![$($($field.to_json(),)*)?],)*)*
                };
                let fields = self.definition().attributes.iter().zip(values);
                fields
                    .filter(|(attribute, value)| (attribute.default)().as_ref() != Some(value))
                    .map(|(attribute, value)| (attribute.name.into(), value))
                    .collect()
            }
        }
    };
}

pub(super) use {given, operators};

//! The macro that declares the recipes' settings and the layers' options.

/// Declares a struct of settings with its defaults, and a builder method for each field.
#[doc(hidden)]
#[macro_export]
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $name {
            /// Transformer Engine's defaults.
            pub const fn new() -> Self {
                Self { $($field: $default,)* }
            }

            $(
                $(#[$field_doc])*
                #[must_use]
                pub const fn $field(mut self, $field: $type) -> Self {
                    self.$field = $field;
                    self
                }
            )*
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }
    )*};
}

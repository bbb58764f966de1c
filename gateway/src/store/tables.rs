//! Where each kind of row is kept, and the statements that load and write many rows at once. A
//! statement names only the tables that its batch touches, since Postgres opens every one it names.

use std::fmt::Write;

use rctp_policy::state::{Key, Kind};
use sqlx::{Arguments, AssertSqlSafe, Encode, Postgres, Type, postgres::PgArguments};
use uuid::Uuid;

use super::{Error, Result, uuid};

pub(super) type Query = sqlx::query::Query<'static, Postgres, PgArguments>;

/// A row, ready to be written.
pub(super) struct Written {
    pub(super) key: Key,
    pub(super) is_new: bool,
    pub(super) format: u16,
    pub(super) state: String,
    pub(super) sealed: Option<Vec<u8>>,
    pub(super) delete_at: Option<rctp_wire::time::Timestamp>,
    pub(super) index: rctp_policy::state::Index,
}

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Listing,
    Id,
    Format,
    State,
    Sealed,
    DueAt,
    DeleteAt,
    Owner(&'static str),
    Shown(&'static str),
    Disputed,
    Frozen,
}

/// A table's name, and its columns other than `format`, which every table has.
fn table(kind: Kind) -> (&'static str, &'static [Column]) {
    use Column::*;
    match kind {
        Kind::Listing => ("listings", &[Listing, State, Sealed, DueAt, Owner("seller"), Shown("is_open")]),
        Kind::Offer => {
            ("offers", &[Listing, Id, State, DueAt, DeleteAt, Owner("buyer"), Shown("seller_sees")])
        }
        Kind::Approval => (
            "approvals",
            &[Listing, Id, State, Sealed, DueAt, DeleteAt, Owner("seller"), Shown("is_pending")],
        ),
        Kind::Deal => (
            "deals",
            &[Listing, Id, State, Sealed, DueAt, Owner("seller"), Shown("is_live"), Disputed, Frozen],
        ),
        Kind::Question => ("questions", &[Listing, Id, State, DeleteAt, Owner("asker")]),
        Kind::Bidder => ("bidders", &[Listing, Id, State, DeleteAt]),
        Kind::Standing => ("standings", &[Listing, Id, State, DeleteAt]),
        Kind::SeenEvent => ("seen_events", &[Listing, Id, State]),
        Kind::Menu => ("menus", &[Listing, State]),
        Kind::QuoteRequest => ("requests", &[Listing, State, DueAt, Shown("is_open")]),
        Kind::Bid => ("bids", &[Listing, Id, State]),
        Kind::Seat => ("seats", &[Listing, Id, State]),
        Kind::Passport => ("passports", &[Listing, State]),
        Kind::Asks => ("pending_asks", &[Id, State]),
        Kind::Item => ("items", &[Id, State]),
        Kind::Session => ("checkout_sessions", &[Id, State]),
        Kind::SpentMandate => ("spent_mandates", &[Id, State]),
        Kind::Memo => ("idempotency_keys", &[Id, State, DueAt]),
        Kind::Grant => ("grants", &[Id, State]),
        Kind::Seller => ("sellers", &[Id, State]),
        Kind::Reputation => ("reputations", &[Id, State]),
    }
}

impl Column {
    fn name(self) -> &'static str {
        match self {
            Self::Listing => "listing",
            Self::Id => "id",
            Self::Format => "format",
            Self::Disputed => "is_disputed",
            Self::Frozen => "is_frozen",
            Self::State => "state",
            Self::Sealed => "sealed",
            Self::DueAt => "due_at",
            Self::DeleteAt => "delete_at",
            Self::Owner(name) | Self::Shown(name) => name,
        }
    }

    fn of_key(self, key: &Key) -> Option<Uuid> {
        match self {
            Self::Listing => Some(uuid(key.listing.0)),
            Self::Id => Some(uuid(key.id)),
            _ => None,
        }
    }

    /// The column's clause in `on conflict do update set`.
    fn format_assignment(self, table: &str) -> String {
        match self {
            // A shorter offer expiry in the settings must not delete a bidder before its older offers.
            Self::DeleteAt => format!(
                "delete_at = case when excluded.delete_at is not null then greatest({table}.delete_at, excluded.delete_at) end"
            ),
            _ => format!("{0} = excluded.{0}", self.name()),
        }
    }

    fn is_key(self) -> bool {
        matches!(self, Self::Listing | Self::Id)
    }
}

/// A kind's table, and the condition that matches its row `r` to the columns of `key`.
pub(super) fn get_key_lookup(kind: Kind) -> (&'static str, String) {
    let (table, columns) = table(kind);
    let key_columns = columns.iter().filter(|column| column.is_key());
    let conditions: Vec<_> = key_columns.map(|column| format!("r.{0} = key.{0}", column.name())).collect();
    (table, conditions.join(" and "))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LockMode {
    None,
    Wait,
    /// A row that another transaction has locked is returned with a null format.
    Skip,
}

/// SQL that is put together from the names above. Every value is a parameter.
#[derive(Default)]
pub(super) struct Statement {
    sql: String,
    arguments: PgArguments,
}

impl Statement {
    /// Each row as its number in `keys`, its format, its state and its sealed part. `keys` are in order.
    pub(super) fn load(keys: &[Key], lock_mode: LockMode) -> Result<Self> {
        let (mut statement, mut before) = (Self::default(), 0_i64);
        for keys in keys.chunk_by(|a, b| a.kind == b.kind) {
            let Some(kind) = keys.first().map(|key| key.kind) else { continue };
            let (_, columns) = table(kind);
            let (table, condition) = get_key_lookup(kind);
            let (mut arrays, mut names) = (Vec::new(), Vec::new());
            for column in columns.iter().filter(|column| column.is_key()) {
                arrays.push(statement.array(keys.iter().filter_map(|key| column.of_key(key)))?);
                names.push(column.name());
            }
            let (arrays, offset) = (arrays.join(", "), statement.bind(before)?);
            let sealed = if columns.contains(&Column::Sealed) { "sealed" } else { "null::bytea" };
            let (join, lock) = match lock_mode {
                LockMode::None => ("inner", ""),
                LockMode::Wait => ("inner", "for no key update"),
                LockMode::Skip => ("left", "for no key update skip locked"),
            };
            // The limit keeps this one lookup for each key, and not a join of whole tables.
            let _ = write!(
                statement.sql,
                "{}select key.number + {offset} - 1, found.* from unnest({arrays}) with ordinality as key ({}, number)
                 {join} join lateral (select format, state, {sealed} from {table} r where {condition} limit 1 {lock}) as found on true",
                if before > 0 { " union all " } else { "" },
                names.join(", "),
            );
            if lock_mode == LockMode::Skip {
                // The second lookup runs only for a key that returned no row, to tell locked from absent.
                let _ = write!(
                    statement.sql,
                    " where found.format is not null or (select true from {table} r where {condition} limit 1)"
                );
            }
            before += keys.len() as i64;
        }
        Ok(statement)
    }

    /// A new row is inserted plainly. So if two batches race for one that no lock guards, such as an
    /// idempotency key, the later fails, is tried again, and then finds it.
    pub(super) fn write_rows(&mut self, rows: &mut [Written]) -> Result<()> {
        rows.sort_by_key(|row| (row.key.kind, row.is_new));
        for rows in rows.chunk_by(|a, b| (a.key.kind, a.is_new) == (b.key.kind, b.is_new)) {
            let Some(((table, columns), is_new)) = rows.first().map(|row| (table(row.key.kind), row.is_new))
            else {
                continue;
            };
            let columns = [columns, &[Column::Format]].concat();
            let array = |column: &Column| match column {
                Column::Listing | Column::Id => self.array(rows.iter().map(|row| column.of_key(&row.key))),
                Column::Format => self.array(rows.iter().map(|row| row.format.cast_signed())),
                Column::Disputed => self.array(rows.iter().map(|row| row.index.is_disputed)),
                Column::Frozen => self.array(rows.iter().map(|row| row.index.is_frozen)),
                Column::State => self.array(rows.iter().map(|row| row.state.as_str())),
                Column::Sealed => self.array(rows.iter().map(|row| row.sealed.as_deref())),
                Column::DueAt => self.array(rows.iter().map(|row| row.index.due_at.map(|at| at.unix()))),
                Column::DeleteAt => self.array(rows.iter().map(|row| row.delete_at.map(|at| at.unix()))),
                Column::Owner(_) => self.array(rows.iter().map(|row| row.index.owner.map(uuid))),
                Column::Shown(_) => self.array(rows.iter().map(|row| row.index.shown)),
            };
            let arrays = columns.iter().map(array).collect::<Result<Vec<_>>>()?;
            let names: Vec<_> = columns.iter().map(|column| column.name()).collect();
            self.insert(&format!("{table} ({})", names.join(", ")), &arrays);
            if !is_new {
                let (keys, others): (Vec<Column>, Vec<_>) =
                    columns.iter().partition(|column| column.is_key());
                let keys: Vec<_> = keys.into_iter().map(Column::name).collect();
                let others: Vec<_> = others.iter().map(|column| column.format_assignment(table)).collect();
                let _ = write!(
                    self.sql,
                    " on conflict ({}) do update set {}",
                    keys.join(", "),
                    others.join(", ")
                );
            }
        }
        Ok(())
    }

    /// Adds the rows that these arrays make side by side.
    pub(super) fn insert(&mut self, into: &str, arrays: &[String]) {
        let start = if self.sql.is_empty() { "with" } else { ")," };
        let unnested: Vec<_> = arrays.iter().map(|array| format!("unnest({array})")).collect();
        let _ = write!(
            self.sql,
            "{start} w{} as (insert into {into} select {}",
            self.arguments.len(),
            unnested.join(", ")
        );
    }

    pub(super) fn array<'q, T>(&mut self, values: impl IntoIterator<Item = T>) -> Result<String>
    where
        Vec<T>: Encode<'q, Postgres> + Type<Postgres>,
    {
        self.bind(Vec::from_iter(values))
    }

    fn bind<'q>(&mut self, value: impl Encode<'q, Postgres> + Type<Postgres>) -> Result<String> {
        self.arguments.add(value).map_err(|error| Error::Row(error.to_string()))?;
        Ok(format!("${}", self.arguments.len()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sql.is_empty()
    }

    pub(super) fn finish(mut self) -> Query {
        if self.sql.starts_with("with") {
            self.sql += ") select";
        }
        sqlx::query_with(AssertSqlSafe(self.sql), self.arguments)
    }
}

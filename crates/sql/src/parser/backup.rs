//! `BACKUP` and `RESTORE`.

use pando_types::Result;

use super::Parser;
use super::statement::Cluster;
use crate::{Backup, BackupElement};

impl Parser<'_> {
    pub(super) fn backup(&mut self, preposition: &str, cluster: &mut Cluster) -> Result<Backup> {
        let elements = self.list(Self::backup_element)?;
        self.on_cluster(cluster)?;
        self.expect(preposition)?;
        self.refuse("A backup in ", &["Disk", "S3", "AzureBlobStorage", "Memory", "Null"])?;
        let path = self.behind("File", |p| p.parenthesized(Self::string))?;
        self.refuse("", &["ASYNC"])?;
        self.eat("SYNC");
        Ok(Backup { elements, path })
    }

    fn backup_element(&mut self) -> Result<BackupElement> {
        self.refuse("A backup of a ", &["DICTIONARY", "TEMPORARY TABLE"])?;
        if self.eat("ALL") {
            self.refuse("ALL ", &["EXCEPT"])?;
            Ok(BackupElement::All)
        } else if self.eat_any(&["TABLE", "VIEW"]) {
            let (name, alias) = (self.table_name()?, self.after("AS", Self::table_name)?);
            self.refuse("A backup of ", &["PARTITION", "PARTITIONS"])?;
            Ok(BackupElement::Table { name, alias })
        } else if self.eat("DATABASE") {
            let (name, alias) = (self.name()?, self.after("AS", Self::name)?);
            let mut except = Vec::new();
            let mut goes_on = self.eat_any(&["EXCEPT TABLES", "EXCEPT TABLE"]);
            while goes_on {
                except.push(self.table_name()?);
                goes_on = !self.at_any(&[", TABLE", ", VIEW", ", DATABASE"]) && self.eat(",");
            }
            Ok(BackupElement::Database { name, alias, except })
        } else {
            Err(self.expected("TABLE, DATABASE or ALL"))
        }
    }
}

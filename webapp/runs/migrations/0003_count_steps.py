from django.db import migrations


class Migration(migrations.Migration):
    """It does nothing. It stays since backups and databases name their migrations."""

    dependencies = [("runs", "0002_views")]

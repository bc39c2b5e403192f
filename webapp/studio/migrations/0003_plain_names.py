from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("studio", "0002_rival_drafts")]
    operations = [
        migrations.RenameModel("Measuring", "Backfill"),
    ]

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("catalog", "0005_deletion_and_import_counts")]
    operations = [
        migrations.RenameModel("Entry", "VersionTask"),
        migrations.RenameModel("StoredTest", "StoredRewardTest"),
    ]

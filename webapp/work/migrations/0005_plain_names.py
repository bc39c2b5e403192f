from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("work", "0004_erasing")]
    operations = [
        migrations.RenameModel("Errand", "WorkerCall"),
        migrations.RenameModel("Stock", "StoreStatus"),
        migrations.RenameModel("Leftover", "CleanupRequest"),
        migrations.RenameModel("Share", "LimitShare"),
    ]
